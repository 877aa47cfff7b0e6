// A `plan` and a `run` for each of FASTCHAN_ITEM_JOBS.
#pragma once

#include "kernels/knn.hpp"
#include "kernels/lattice.hpp"
#include "kernels/mmse.hpp"
#include "kernels/response.hpp"
#include "kernels/sinusoids.hpp"
