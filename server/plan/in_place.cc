#include "server/plan/in_place.h"

#include <algorithm>

#include "core/shape.h"

namespace telemat {
namespace {

/// So few elements cost less over the bus than a copy's launch does, however they are read.
constexpr std::int64_t kFewFetches = std::int64_t{1} << 14;
constexpr std::size_t kMostHostReads = 2;

/// What the steps do with one buffer.
struct HostTraffic {
  const Step* copy_in = nullptr;
  const Step* copy_out = nullptr;
  std::size_t reads = 0;
  std::size_t writes = 0;
  bool heavy = false;  ///< Some use of it would be slow in host memory, or impossible.
};

bool is_small_product_launch(const Launch& launch) {
  const auto end = launch.shape.end();
  return std::holds_alternative<ProductKernel>(launch.kernel) &&
         is_small_product(end[-3], end[-2], end[-1]);
}

bool reads_lightly(const Launch& launch, std::size_t input, std::size_t buffer_bytes) {
  const Layout& layout = launch.inputs[input];
  const double distinct = distinct_bytes(layout, launch.shape);
  const auto bytes = [&](std::int64_t count) {
    return static_cast<double>(count) * static_cast<double>(layout.element_bytes());
  };
  std::int64_t fetches = element_count(launch.shape);
  if (is_small_product_launch(launch)) {
    // A matrix is fetched once for each batch index, and a bias for each element of the result.
    const Product p(launch);
    fetches /= input == 0 ? p.n : (input == 1 ? p.m : p.k);
    return fetches <= kFewFetches || bytes(fetches) <= kMostHostReads * distinct;
  }
  if (group_of(launch.kernel) == nullptr || layout.role != Role::kElements) return false;
  return fetches <= kFewFetches ||
         (bytes(fetches) == distinct && distinct == static_cast<double>(buffer_bytes));
}

bool writes_lightly(const Launch& launch) {
  if (const auto* product = std::get_if<ProductKernel>(&launch.kernel)) {
    return !product->accumulate && is_small_product_launch(launch);
  }
  return !std::holds_alternative<SegmentKernel>(launch.kernel);
}

std::vector<HostTraffic> host_traffic_of(const Plan& plan) {
  std::vector<HostTraffic> traffic(plan.buffers.size());
  std::vector<std::size_t> reply_parts(plan.outputs.size());
  for (const Step& step : plan.steps) {
    const auto* copy = std::get_if<CopyOut>(&step.action);
    if (copy != nullptr && !copy->check) ++reply_parts[copy->output];
  }
  for (const Step& step : plan.steps) {
    for (const Region& read : step.reads) ++traffic[read.buffer].reads;
    if (step.write) ++traffic[step.write->buffer].writes;
    const auto judge = [&](const Region& region, bool light) {
      if (!light) traffic[region.buffer].heavy = true;
    };
    const auto size = [&](const Region& region) { return plan.buffers[region.buffer].size_bytes; };
    std::visit(Overloaded{[&](const CopyIn&) { traffic[step.write->buffer].copy_in = &step; },
                          [&](const CopyOut& copy) {
                            const Region& read = step.reads[0];
                            traffic[read.buffer].copy_out = &step;
                            judge(read, !copy.check && reply_parts[copy.output] == 1 &&
                                            read.bytes.size_bytes == size(read));
                          },
                          [&](const CopyAcross&) {
                            judge(step.reads[0], false);
                            judge(*step.write, false);
                          },
                          [&](const Launch& launch) {
                            for (std::size_t input = 0, next = 0; input < launch.inputs.size();
                                 ++input) {
                              if (launch.inputs[input].role == Role::kPositions) continue;
                              const Region& read = step.reads[next++];
                              judge(read, reads_lightly(launch, input, size(read)));
                            }
                            judge(*step.write, writes_lightly(launch));
                          }},
               step.action);
  }
  return traffic;
}

}  // namespace

void use_in_place(Plan& plan, std::span<const Rates> rates) {
  const std::vector<HostTraffic> traffic = host_traffic_of(plan);
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    PlannedBuffer& buffer = plan.buffers[id];
    const HostTraffic& uses = traffic[id];
    if (uses.heavy || uses.writes != 1 || buffer.kept ||
        buffer.size_bytes > rates[buffer.device].in_place_bytes) {
      continue;
    }
    // An inline operand that is itself a reply keeps both of its copies.
    if (uses.copy_in != nullptr && uses.copy_out == nullptr && uses.reads <= kMostHostReads) {
      buffer.inline_input = std::get<CopyIn>(uses.copy_in->action).input;
    } else if (uses.copy_in == nullptr && uses.copy_out != nullptr && uses.reads == 1) {
      buffer.reply_output = std::get<CopyOut>(uses.copy_out->action).output;
    }
  }

  const auto in_place = [&](const Region& region) {
    return plan.buffers[region.buffer].in_place();
  };
  std::erase_if(plan.steps, [&](const Step& step) {
    return !std::holds_alternative<Launch>(step.action) &&
           in_place(step.write ? *step.write : step.reads[0]);
  });
  for (Step& step : plan.steps) {
    const auto cross_the_bus = [&](const Region& region) {
      if (!in_place(region)) return;
      step.seconds +=
          static_cast<double>(region.bytes.size_bytes) / rates[step.device].link_bytes_per_second;
    };
    std::ranges::for_each(step.reads, cross_the_bus);
    if (step.write) cross_the_bus(*step.write);
  }
}

}  // namespace telemat
