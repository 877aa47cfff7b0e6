// A `plan` and a `run` for each of FASTCHAN_ITEM_JOBS.
#pragma once

#include "kernels/best_server.hpp"
#include "kernels/evidence.hpp"
#include "kernels/knn.hpp"
#include "kernels/lattice.hpp"
#include "kernels/mmse.hpp"
#include "kernels/outer_loop.hpp"
#include "kernels/response.hpp"
#include "kernels/sift.hpp"
#include "kernels/sinusoids.hpp"
#include "kernels/spectral.hpp"
