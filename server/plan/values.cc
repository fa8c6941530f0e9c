#include "server/plan/values.h"

#include <algorithm>

#include "core/signature.h"
#include "server/plan/movement.h"
#include "server/plan/operations.h"
#include "server/plan/outputs.h"

namespace telemat {
namespace {

/// The rest of a group is for a cast or a check on the way to its kernel.
constexpr std::size_t kMostNodes = kMaxGroupNodes - 4;
constexpr std::size_t kMostScalars = 30;
/// A kernel keeps loads of each leaf in flight, in registers.
constexpr std::size_t kMostLeaves = 12;
/// All of these must be in memory together when the formula runs.
constexpr std::size_t kMostProducts = 2;
constexpr std::size_t kMostTemporaries = 4;

/// Up to this cost, computing an element again takes less than storing and loading it.
constexpr int kCheap = 8;

bool computes(const Formula& formula) {
  return formula.count_products() > 0 ||
         std::ranges::any_of(formula.nodes, [](const Group::Node& node) {
           return node.kind >= Group::Kind::kApply;
         });
}

bool is_cheap(const Formula& formula) {
  return formula.count_products() == 0 && formula.group().cost() <= kCheap;
}

/// Storing it would save its users nothing.
bool is_free(const Formula& formula) {
  const auto is_tensor = [](const Leaf& leaf) { return std::holds_alternative<Spread>(leaf); };
  return !computes(formula) ||
         (is_cheap(formula) && std::ranges::none_of(formula.leaves, is_tensor));
}

/// Storing it would also take each of its products whole.
bool is_huge(const PlanSetting& setting, const Formula& formula) {
  return setting.is_huge(formula.type) ||
         std::ranges::any_of(formula.leaves, [&](const Leaf& leaf) {
           const auto* pending = std::get_if<ProductLeaf>(&leaf);
           return pending != nullptr && !pending->product->stored &&
                  setting.is_huge(pending->product->result);
         });
}

}  // namespace

Spread gathered_at_home(PlanBuilder& plan, const Spread& tensor) {
  if (!tensor.split.is_cut() && tensor.split.parts[0].device == plan.setting().home) return tensor;
  const Box all = whole(tensor.type.shape);
  return Spread::of_rows(plan, tensor.type,
                         {fetch(plan, tensor, all, plan.setting().home, Strides::kRepeatable)});
}

Values::Values(PlanBuilder& plan, const Program& program, std::span<const ValueType> types,
               const Graph& graph)
    : plan_(plan), program_(program), types_(types), graph_(graph), formulas_(types.size()) {}

const Formula& Values::formula(std::size_t number, bool may_stay) {
  std::optional<Formula>& known = formulas_[number];
  // An input joins the plan at its first use, so that it holds memory no longer than it must.
  if (!known) {
    const TensorType& type = types_[number].tensor;
    if (const std::optional<Scalar>& scalar = types_[number].scalar) {
      known = Formula::constant(*scalar, type.dtype);
    } else if (std::holds_alternative<InlineTensor>(program_.inputs[number])) {
      known = Formula::of(Spread::of_rows(plan_, type, {plan_.inlined(number, type)}));
    } else {
      known = Formula::of(Spread::of_rows(plan_, type, plan_.resident(number, type)));
    }
  }
  if (const Spread* tensor = known->tensor(); tensor != nullptr && program_.device && !may_stay) {
    known = Formula::of(gathered_at_home(plan_, *tensor));
  }
  return *known;
}

Spread Values::tensor(std::size_t number, bool may_stay) {
  const Formula& known = formula(number, may_stay);
  const bool sharded = graph_.values[number].sharded && !program_.device;
  Spread stored =
      store(plan_, known, sharded ? sharding_of(plan_.setting(), known.type) : std::nullopt);
  formulas_[number] = Formula::of(stored);
  return stored;
}

Formula Values::operand(std::size_t number, DType dtype, std::int64_t elements) {
  if (const std::optional<Scalar>& scalar = types_[number].scalar) {
    return Formula::constant(*scalar, dtype);
  }
  const Formula& known = formula(number);
  if (known.nodes.size() >= kMostNodes ||
      (known.type.elements() < elements && !is_free(known) && !is_cheap(known))) {
    tensor(number);
  }
  return cast(formula(number), dtype);
}

bool Values::fits_a_kernel(const Formula& formula) const {
  const std::size_t temporaries = std::ranges::count_if(formula.leaves, [&](const Leaf& leaf) {
    const auto* tensor = std::get_if<Spread>(&leaf);
    return tensor != nullptr && !plan_.is_input(tensor->views[0]) &&
           tensor->type.elements() == formula.type.elements();
  });
  return formula.nodes.size() <= kMostNodes && formula.scalars.size() <= kMostScalars &&
         formula.leaves.size() <= kMostLeaves && formula.count_products() <= kMostProducts &&
         temporaries <= kMostTemporaries;
}

Formula Values::apply(ElementwiseOp op, std::span<const std::size_t> operands,
                      const TensorType& type) {
  std::vector<ValueType> types;
  types.reserve(operands.size());
  for (const std::size_t number : operands) types.push_back(types_[number]);
  const Signature signature = *signature_of(op, types);
  // Once every operand is stored, it fits.
  while (true) {
    std::vector<Formula> formulas;
    formulas.reserve(operands.size());
    for (std::size_t i = 0; i < operands.size(); ++i) {
      formulas.push_back(operand(operands[i], signature.operands[i], type.elements()));
    }
    Formula result = applied(op, formulas, type);
    if (fits_a_kernel(result)) return result;
    tensor(std::ranges::max(operands, {}, [&](std::size_t number) {
      const Formula& known = formula(number);
      return known.nodes.size() + known.count_products();
    }));
  }
}

void Values::define(std::size_t number, Formula formula) {
  plan_.spend(formula.nodes.size() / 8 + formula.leaves.size() / 2);
  const GraphValue& value = graph_.values[number];
  const bool waits =
      is_free(formula) || (!value.output && (!value.shared || is_huge(plan_.setting(), formula)));
  formulas_[number] = std::move(formula);
  if (!waits) tensor(number);
}

}  // namespace telemat
