#include "server/plan/explain.h"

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

void Explainer::add(const Plan& plan, const char* method) {
  const Step& step = plan.steps[steps_++];
  if (std::holds_alternative<CopyAcross>(step.action) &&
      plan.buffers[step.reads[0].buffer].device != step.device) {
    explanation_.peer_bytes += step.reads[0].bytes.size_bytes;
  }
  const auto* launch = std::get_if<Launch>(&step.action);
  if (launch == nullptr) return;
  PlannedKernel kernel{static_cast<std::uint32_t>(step.device),
                       method,
                       operations_of(*launch),
                       {working_dtype(*launch), launch->shape}};
  const Key key{step.device, kernel.method, kernel.operations, kernel.space};
  if (!places_.contains(key)) {
    names_ += kernel.operations.size();
    if (places_.size() == kMostKernels || names_ > kMostNames) {
      ++explanation_.unlisted_launches;
      return;
    }
    places_[key] = explanation_.kernels.size();
    explanation_.kernels.push_back(std::move(kernel));
  }
  PlannedKernel& listed = explanation_.kernels[places_[key]];
  ++listed.launches;
  listed.estimated_seconds += step.seconds;
}

Explanation Explainer::result(const Plan& plan) const {
  Explanation explanation = explanation_;
  explanation.device = static_cast<std::uint32_t>(plan.home);
  return explanation;
}

}  // namespace telemat
