#include "server/plan/explain.h"

#include <map>

namespace telemat {
namespace {

/// With these, an explanation fits a reply.
constexpr std::size_t kMostKernels = 4096;
constexpr std::size_t kMostNames = std::size_t{1} << 16;

void add_names(const Group& group, std::vector<std::string>& names) {
  for (const Group::Node& node : group.nodes) {
    switch (node.kind) {
      case Group::Kind::kLoad:
      case Group::Kind::kScalar:
        break;
      case Group::Kind::kCast:
        names.emplace_back("astype");
        break;
      case Group::Kind::kApply:
        names.emplace_back(info_of(node.op).name);
        break;
      case Group::Kind::kUniform:
        names.emplace_back("uniform");
        break;
      case Group::Kind::kNormal:
        names.emplace_back("normal");
        break;
      case Group::Kind::kLookup:
        names.emplace_back("take");
        break;
    }
  }
}

std::vector<std::string> operations_of(const Launch& launch) {
  std::vector<std::string> names;
  if (const Group* group = group_of(launch.kernel)) add_names(*group, names);
  std::visit(Overloaded{[&](const MapKernel&) {
                          if (names.empty()) names = {launch.inputs.empty() ? "full" : "copy"};
                        },
                        [&](const ReduceKernel& how) { names.emplace_back(name_of(how.op)); },
                        [&](const CombineKernel&) { names.emplace_back("merge"); },
                        [&](const TopKernel&) { names.emplace_back("topk"); },
                        [&](const MergeTopKernel&) { names.emplace_back("merge"); },
                        [&](const SegmentKernel&) { names.emplace_back("segment_sum"); },
                        [&](const ProductKernel&) {
                          names.emplace_back("matmul");
                          if (const std::optional<Launch> after = epilogue_of(launch)) {
                            add_names(std::get<MapKernel>(after->kernel).group, names);
                          }
                        }},
             launch.kernel);
  return names;
}

DType working_dtype(const Launch& launch) {
  if (const Group* group = group_of(launch.kernel)) return group->dtype();
  if (const auto* merge = std::get_if<CombineKernel>(&launch.kernel)) return merge->element;
  if (const auto* merge = std::get_if<MergeTopKernel>(&launch.kernel)) return merge->element;
  return launch.inputs[0].dtype;
}

}  // namespace

Explanation explain(const Plan& plan, std::span<const char* const> methods) {
  Explanation explanation{.device = static_cast<std::uint32_t>(plan.home)};
  using Key = std::tuple<std::size_t, std::string, std::vector<std::string>, TensorType>;
  std::map<Key, std::size_t> places;
  std::size_t names = 0;
  for (StepId id = 0; id < plan.steps.size(); ++id) {
    const Step& step = plan.steps[id];
    if (std::holds_alternative<CopyAcross>(step.action) &&
        plan.buffers[step.reads[0].buffer].device != step.device) {
      explanation.peer_bytes += step.reads[0].bytes.size_bytes;
    }
    const auto* launch = std::get_if<Launch>(&step.action);
    if (launch == nullptr) continue;
    PlannedKernel kernel{static_cast<std::uint32_t>(step.device),
                         methods[id],
                         operations_of(*launch),
                         {working_dtype(*launch), launch->shape}};
    const Key key{step.device, kernel.method, kernel.operations, kernel.space};
    if (!places.contains(key)) {
      names += kernel.operations.size();
      if (places.size() == kMostKernels || names > kMostNames) {
        ++explanation.unlisted_launches;
        continue;
      }
      places[key] = explanation.kernels.size();
      explanation.kernels.push_back(std::move(kernel));
    }
    PlannedKernel& listed = explanation.kernels[places[key]];
    ++listed.launches;
    listed.estimated_seconds += step.seconds;
  }
  return explanation;
}

}  // namespace telemat
