// A `plan` and a `run` for each of FASTCHAN_ITEM_JOBS.
#pragma once

#include "kernels/database/best_server.hpp"
#include "kernels/kriging/knn.hpp"
#include "kernels/kriging/lattice.hpp"
#include "kernels/kriging/mmse.hpp"
#include "kernels/kriging/pass_mmse.hpp"
#include "kernels/kriging/spectral.hpp"
#include "kernels/link/effective_snr.hpp"
#include "kernels/link/outer_loop.hpp"
#include "kernels/phy/noise_floor.hpp"
#include "kernels/phy/response.hpp"
#include "kernels/phy/sinusoids.hpp"
#include "kernels/wct/evidence.hpp"
#include "kernels/wct/sift.hpp"
