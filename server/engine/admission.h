// The checks that a program must pass before it is accepted, apart from those on its operations.
#pragma once

#include <span>

#include "core/inference.h"
#include "server/engine/limits.h"
#include "server/store/leases.h"

namespace telemat {

inline constexpr std::size_t kMostReleases = 65536;

/// The memory that a program holds while it waits.
std::size_t queued_size(const Program& program);

Status check_counts(std::size_t inputs, std::size_t nodes, std::size_t operands,
                    std::size_t outputs, const Limits& limits);

Status check_release_count(std::size_t ids);

Status check_priority(int priority);

/// Includes check_counts.
Status check_size(const Program& program, const Limits& limits);

/// Refuses results that cannot go in a reply, or would not fit. Gives a bound on its size.
StatusOr<std::size_t> check_reply(const Program& program, std::span<const ValueType> types,
                                  std::size_t devices);

/// Refuses a job that would wait for one of its own outputs, directly or through other jobs.
Status check_no_cycle(std::span<const SlotRef> inputs, std::span<const SlotRef> outputs);

}  // namespace telemat
