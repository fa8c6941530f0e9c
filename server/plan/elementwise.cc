#include <algorithm>

#include "server/plan/lowering.h"
#include "server/plan/movement.h"
#include "server/plan/operations.h"

namespace telemat {
namespace {

std::vector<Use> uses_of(const Formula& formula) {
  std::vector<Use> uses;
  for (const Leaf& leaf : formula.leaves) {
    if (const auto* tensor = std::get_if<Spread>(&leaf)) {
      uses.push_back({*tensor, all_axes(formula.type.shape.size())});
    }
  }
  return uses;
}

class Elementwise {
 public:
  Elementwise(PlanBuilder& plan, const Formula& formula, const Spread& out)
      : plan_(plan), formula_(formula), uses_(uses_of(formula)), out_(out) {}

  void run() {
    std::vector<Work> shares;
    shares.reserve(out_.views.size());
    for (std::size_t part = 0; part < out_.views.size(); ++part) shares.push_back(work(part));
    interleave(plan_, shares);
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
    std::size_t streamed_bytes = 0;
    for (const Use& use : uses_) {
      present.emplace_back();
      if (is_streamed(use)) {
        streamed_bytes += std::max(size_of(use.tensor.type.dtype), size_of(out_.type.dtype));
      } else {
        present.back() = fetch(plan_, use.tensor, use.project(all), device, Strides::kAny);
      }
    }
    std::vector<Box> boxes{all};
    if (streamed_bytes > 0) {
      boxes = out_.split.panels(plan_, out_.type.shape, part, streamed_bytes);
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
                lower_map(plan_, LocalFormula::of(formula_, box, views), out);
              };
            }};
  }

  PlanBuilder& plan_;
  const Formula& formula_;
  std::vector<Use> uses_;
  const Spread& out_;
};

}  // namespace

Split split_for(const PlanSetting& setting, const Formula& formula) {
  return divide(setting, formula.type.shape, uses_of(formula), formula.type);
}

void store_into(PlanBuilder& plan, Formula formula, const Spread& out) {
  formula = with_products_stored(plan, std::move(formula));
  if (plan.status().ok()) Elementwise(plan, formula, out).run();
}

Spread store(PlanBuilder& plan, Formula formula, const std::optional<Split>& wish) {
  if (const Spread* tensor = formula.tensor()) return *tensor;
  if (!plan.admits(formula.type)) return Spread::placeholder(plan, formula.type);
  if (std::optional<Spread> product = product_with_epilogue(plan, formula)) {
    return *std::move(product);
  }
  formula = with_products_stored(plan, std::move(formula));
  if (const Spread* tensor = formula.tensor()) return *tensor;
  const Split split = wish && uses_of(formula).empty() ? *wish : split_for(plan.setting(), formula);
  Spread out = Spread::allocate(plan, formula.type, split,
                                with_outermost(all_axes(formula.type.shape.size()), split.axis));
  store_into(plan, std::move(formula), out);
  return out;
}

}  // namespace telemat
