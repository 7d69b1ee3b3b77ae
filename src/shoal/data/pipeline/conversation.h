// Moved to base/json_members.h.
#pragma once

#include "shoal/base/json_members.h"
