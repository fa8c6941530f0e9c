// Chooses and launches our own kernels. Every choice follows from the launch and the number of
// multiprocessors, so the same job always gives the same bits.
#pragma once

#include <cstddef>
#include <span>

#include "core/launch.h"
#include "kernels/cuda/module.h"

namespace telemat::cuda {

/// `module` is compiled from module_source of the launch, and `stream`'s device is current.
struct Target {
  const Module& module;
  cudaStream_t stream;
  int multiprocessors;
};

Status launch_map(const Target& target, const Launch& launch, const LaunchBuffers& buffers);

std::size_t reduce_scratch_bytes(const Launch& launch, int multiprocessors);
Status launch_reduce(const Target& target, const Launch& launch, const LaunchBuffers& buffers);
Status launch_combine(const Target& target, const Launch& launch, const LaunchBuffers& buffers);

std::size_t top_scratch_bytes(const Launch& launch, int multiprocessors);
Status launch_top(const Target& target, const Launch& launch, const LaunchBuffers& buffers);

std::size_t merge_top_scratch_bytes(const Launch& launch, int multiprocessors);
Status launch_merge_top(const Target& target, const Launch& launch, const LaunchBuffers& buffers);

std::size_t segment_scratch_bytes(const Launch& launch, int multiprocessors);
Status launch_segments(const Target& target, const Launch& launch, const LaunchBuffers& buffers);

struct ProductTask {
  const Launch& launch;
  const LaunchBuffers& buffers;
};

/// Without its addresses, or how k is split.
Problem problem_of(const Launch& launch);
void set_addresses(Problem& p, const Launch& launch, const LaunchBuffers& buffers);

std::size_t product_scratch_bytes(const Launch& launch, int multiprocessors);

/// Runs up to kMaxProblems products of the same dtypes in one launch, each with the bits that it
/// would have alone.
Status launch_products(const Target& target, std::span<const ProductTask> tasks);

/// For a product that `uses_limbs`, on compute capability 9.0.
std::size_t limb_scratch_bytes(const Launch& launch, int multiprocessors);
Status launch_limb_product(const Target& target, const Launch& launch,
                           const LaunchBuffers& buffers);
/// As kLimbMethods names it, if the values are ordinary and need all their limbs.
const char* limb_method(const Launch& launch);

}  // namespace telemat::cuda
