#pragma once
#define RAND_MAX 2147483647
namespace std {
using ::abs; using ::labs; using ::llabs; using ::malloc; using ::free; using ::size_t;
}
