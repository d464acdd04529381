#pragma once
namespace std {
using ::abs; using ::labs; using ::llabs; using ::malloc; using ::free; using ::size_t;
}
