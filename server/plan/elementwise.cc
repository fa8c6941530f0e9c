#include <algorithm>

#include "server/plan/division.h"
#include "server/plan/lowering.h"
#include "server/plan/movement.h"
#include "server/plan/operations.h"

namespace telemat {
namespace {

class Elementwise {
 public:
  Elementwise(PlanBuilder& plan, std::optional<ElementwiseOp> op, std::span<const Operand> operands,
              const TensorType& type)
      : plan_(plan), op_(op), operands_(operands) {
    const AxisList axes = all_axes(type.shape.size());
    for (const Operand& operand : operands) {
      if (const auto* tensor = std::get_if<Spread>(&operand)) {
        uses_.push_back({*tensor, {axes.end() - std::ssize(tensor->type.shape), axes.end()}});
      }
    }
    const Split split = divide(plan.setting(), type.shape, uses_, type);
    out_ = Spread::allocate(plan, type, split, with_outermost(axes, split.axis));
  }

  Spread run() && {
    std::vector<Work> shares;
    shares.reserve(out_.views.size());
    for (std::size_t part = 0; part < out_.views.size(); ++part) shares.push_back(work(part));
    interleave(plan_, shares);
    return std::move(out_);
  }

 private:
  /// Such an operand comes panel by panel. The others are there, or are broadcast to every panel.
  bool is_streamed(const Use& use) const {
    const Split& split = out_.split;
    return (split.is_cut() || plan_.setting().spreads()) && use.varies_along(split.axis) &&
           !use.follows(split);
  }

  Work work(std::size_t part) {
    const Box all = out_.box(part);
    const std::size_t device = out_.split.parts[part].device;
    std::vector<std::optional<View>> present;
    for (const Use& use : uses_) {
      present.emplace_back();
      if (!is_streamed(use)) {
        present.back() = fetch(plan_, use.tensor, use.project(all), device, Strides::kAny);
      }
    }
    std::vector<Box> boxes{all};
    if (const std::size_t streamed =
            std::ranges::count(present, false, &std::optional<View>::has_value);
        streamed > 0) {
      boxes = out_.split.panels(out_.type.shape, part, streamed * size_of(out_.type.dtype),
                                plan_.setting().panel_bytes());
    }
    return {boxes.size(), [=, this](std::size_t round) -> Work::Rest {
              const Box& box = boxes[round];
              std::vector<View> views;
              for (std::size_t i = 0; i < uses_.size(); ++i) {
                const Box wanted = uses_[i].project(box);
                views.push_back(present[i]
                                    ? slice(*present[i], within(wanted, uses_[i].project(all)))
                                    : fetch(plan_, uses_[i].tensor, wanted, device, Strides::kAny));
              }
              return [=, this, out = slice(out_.views[part], within(box, all))] {
                launch(views, out);
              };
            }};
  }

  void launch(const std::vector<View>& views, const View& out) {
    std::vector<LocalOperand> local;
    auto view = views.begin();
    for (const Operand& operand : operands_) {
      const auto* scalar = std::get_if<Scalar>(&operand);
      local.push_back(scalar != nullptr ? LocalOperand(*scalar) : LocalOperand(*view++));
    }
    lower_map(plan_, op_, local, out);
  }

  PlanBuilder& plan_;
  std::optional<ElementwiseOp> op_;
  std::span<const Operand> operands_;
  std::vector<Use> uses_;  ///< The operands that are tensors.
  Spread out_;
};

}  // namespace

Spread plan_elementwise(PlanBuilder& plan, std::optional<ElementwiseOp> op,
                        std::span<const Operand> operands, const TensorType& type) {
  return Elementwise(plan, op, operands, type).run();
}

Spread plan_fill(PlanBuilder& plan, const Scalar& value, const TensorType& type) {
  const Operand operand = value;
  return plan_elementwise(plan, std::nullopt, {&operand, 1}, type);
}

}  // namespace telemat
