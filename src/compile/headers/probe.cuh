// Spells facts about types into a symbol's name, which NVRTC hands back after the compile.
template <unsigned long long __size, unsigned __alignment, bool __indirect, bool __immutable,
          class __element, class __whole>
struct __kjit_fact {};
template <class __type> struct __kjit_spelled {};
template <class...> struct __kjit_facts {};
template <class> __device__ char __kjit_probe;

template <class __type, bool = __is_enum(__type)> struct __kjit_plain { typedef __type type; };
template <class __type> struct __kjit_plain<__type, true> {
    typedef __underlying_type(__type) type;
};

// What is left of a type without its extents and qualifiers.
template <class __type> struct __kjit_element : __kjit_plain<__type> {
    static const bool constant = false;
};
template <class __type> struct __kjit_element<const __type> : __kjit_element<__type> {
    static const bool constant = true;
};
template <class __type> struct __kjit_element<volatile __type> : __kjit_element<__type> {};
template <class __type>
struct __kjit_element<const volatile __type> : __kjit_element<const __type> {};
template <class __type> __device__ __type *__kjit_scalar(__type *, long);
template <class __type, unsigned long long __count>
__device__ auto __kjit_scalar(__type (*)[__count], int) -> decltype(__kjit_scalar((__type *)0, 0));

// An incomplete type, void too, can lie anywhere.
template <class __type, class = void> struct __kjit_alignment { static const unsigned value = 1; };
template <class __type> struct __kjit_alignment<__type, decltype(void(sizeof(__type)))> {
    static const unsigned value = alignof(__type);
};

template <class __whole, bool __indirect, class __target>
__device__ __kjit_fact<sizeof(__whole), __kjit_alignment<__target>::value, __indirect,
            __kjit_element<__target>::constant, typename __kjit_element<__target>::type,
            __kjit_spelled<__whole>>
__kjit_describe(__target *);

template <class __type> struct __kjit_object {
    typedef decltype(__kjit_describe<__type, false>(__kjit_scalar((__type *)0, 0))) type;
};
template <class __type> struct __kjit_param : __kjit_object<__type> {};
template <class __type> struct __kjit_param<__type *> {
    typedef decltype(__kjit_describe<__type *, true>(__kjit_scalar((__type *)0, 0))) type;
};
template <class __type> struct __kjit_param<__type &> : __kjit_param<__type *> {};

template <class... __types>
__device__ __kjit_facts<typename __kjit_param<__types>::type...> __kjit_signature(void (*)(__types...));
template <class __type> __device__ __kjit_facts<typename __kjit_object<__type>::type> __kjit_variable(__type &);
