#pragma once

#include <cooperative_groups.h>

namespace cooperative_groups {

#define __KJIT_OPERATOR(name, result)                                                              \
    template <class Value> struct name {                                                           \
        Value operator()(Value a, Value b) const { return result; }                                \
    };
__KJIT_OPERATOR(plus, a + b)
__KJIT_OPERATOR(less, b < a ? b : a)
__KJIT_OPERATOR(greater, a < b ? b : a)
__KJIT_OPERATOR(bit_and, a & b)
__KJIT_OPERATOR(bit_or, a | b)
__KJIT_OPERATOR(bit_xor, a ^ b)

template <class Tile, class Value, class Operator>
inline Value reduce(const Tile &tile, Value value, Operator combine) {
    for (unsigned distance = tile.size() / 2; distance; distance /= 2)
        value = combine(value, tile.shfl_xor(value, distance));
    return value;
}

} // namespace cooperative_groups
