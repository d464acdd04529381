// Every CUB header starts with this one.
#error sim cannot run CUB
