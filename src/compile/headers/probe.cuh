// Spells facts about types into a symbol's name, which NVRTC hands back after the compile. The
// probe is never defined, so it leaves nothing in the module.
template <class> __global__ void __kjit_probe();
template <class...> struct __kjit_facts {};
template <class> struct __kjit_spelled {};
template <unsigned long long __size, unsigned __alignment, bool __indirect, bool __immutable,
          class __element, class __whole>
struct __kjit_fact {};

template <class __type, bool = __is_enum(__type)> struct __kjit_plain { typedef __type type; };
template <class __type> struct __kjit_plain<__type, true> {
    typedef __underlying_type(__type) type;
};

template <class __type> struct __kjit_bare : __kjit_plain<__type> {
    enum : bool { immutable = false };
};
template <class __type> struct __kjit_bare<const __type> : __kjit_plain<__type> {
    enum : bool { immutable = true };
};
template <class __type> struct __kjit_bare<volatile __type> : __kjit_bare<__type> {};
template <class __type> struct __kjit_bare<const volatile __type> : __kjit_bare<const __type> {};

// What is left of a type without its extents and qualifiers.
template <class __type> struct __kjit_element : __kjit_bare<__type> {};
template <class __type, unsigned long __count>
struct __kjit_element<__type[__count]> : __kjit_element<__type> {};

// An incomplete type, void too, can lie anywhere.
template <class __type, class = void> struct __kjit_alignment {
    enum { value = 1 };
};
template <class __type> struct __kjit_alignment<__type, decltype(void(sizeof(__type)))> {
    enum { value = alignof(__type) };
};

template <class __whole, bool __indirect, class __target>
using __kjit_about = __kjit_fact<sizeof(__whole), __kjit_alignment<__target>::value, __indirect,
                                 __kjit_element<__target>::immutable,
                                 typename __kjit_element<__target>::type, __kjit_spelled<__whole>>;

template <class __type> struct __kjit_param { typedef __kjit_about<__type, false, __type> type; };
template <class __type> struct __kjit_param<__type *> {
    typedef __kjit_about<__type *, true, __type> type;
};
template <class __type> struct __kjit_param<__type &> : __kjit_param<__type *> {};

template <class... __types>
__device__ __kjit_facts<typename __kjit_param<__types>::type...>
__kjit_signature(void (*)(__types...));
template <class __type> __device__ __kjit_about<__type, false, __type> __kjit_variable(__type &);
