// Every CUB header starts with this one.
#error it includes CUB
