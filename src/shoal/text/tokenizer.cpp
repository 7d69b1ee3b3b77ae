#include "shoal/text/tokenizer.h"
