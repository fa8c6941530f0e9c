#include "server/engine/recipes.h"

#include <algorithm>

#include "server/engine/admission.h"

namespace telemat {
namespace {

constexpr std::size_t kMostRecipeParts = 1024;

bool is_short(const Program& program) {
  std::size_t parts = program.inputs.size() + program.outputs.size();
  for (const Node& node : program.nodes) parts += 1 + node.operands.size() / 4;
  return parts <= kMostRecipeParts;
}

/// Every list has its length before it, so no two programs give the same text. A bare number goes
/// in by its bits, since a plan holds it.
void write_outline(const Tenant& tenant, const Program& program, std::span<const ValueType> inputs,
                   std::string& out) {
  const auto put = [&](auto value) {
    out.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  out.clear();
  put(program.nodes.size());
  put(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    put(static_cast<std::uint8_t>(program.inputs[i].index()));
    put(inputs[i].tensor.dtype);
    put(inputs[i].tensor.shape.size());
    std::ranges::for_each(inputs[i].tensor.shape, put);
    if (const std::optional<Scalar>& scalar = inputs[i].scalar) std::visit(put, *scalar);
  }
  put(program.outputs.size());
  for (const Output& output : program.outputs) {
    const auto* reply = std::get_if<Reply>(&output.destination);
    put(output.value);
    put(reply != nullptr);
    put(reply != nullptr && reply->as_numbers);
    put(output.shard);
  }
  put(program.device.has_value());
  put(program.device.value_or(0));
  put(program.batchable);
  out += tenant;
}

Program without_data(const Program& program) {
  Program bare{{}, program.nodes, program.outputs, program.device, false, program.batchable};
  for (const Input& input : program.inputs) {
    const auto strip = Overloaded{[](const InlineTensor& t) { return Input(InlineTensor{t.type}); },
                                  [](const TensorRef&) { return Input(TensorRef{}); },
                                  [](const Scalar& scalar) { return Input(scalar); }};
    bare.inputs.push_back(std::visit(strip, input));
  }
  for (Output& output : bare.outputs) {
    if (!std::holds_alternative<Reply>(output.destination)) output.destination = LeasedId{};
  }
  return bare;
}

}  // namespace

bool Recipes::Key::operator<(const Key& other) const {
  if (const int order = outline.compare(other.outline); order != 0) return order < 0;
  const auto [own, theirs] = std::ranges::mismatch(nodes, other.nodes);
  if (own == nodes.end()) return false;  // The outline has their number.
  return std::tie(own->operation, own->operands) < std::tie(theirs->operation, theirs->operands);
}

StatusOr<RecipeRef> Recipes::check(const Tenant& tenant, const Program& program,
                                   std::vector<ValueType> inputs) {
  const bool keep = is_short(program);
  if (keep) {
    write_outline(tenant, program, inputs, outline_);
    if (const auto found = index_.find({outline_, program.nodes}); found != index_.end()) {
      recent_.splice(recent_.begin(), recent_, found->second);
      return found->second->recipe;
    }
  }
  ASSIGN_OR_RETURN(std::vector<ValueType> types, infer(program, std::move(inputs)));
  const auto recipe = std::make_shared<Recipe>(Recipe{0, without_data(program), std::move(types)});
  recipe->reply_bytes = check_reply(program, recipe->types, devices_);
  if (!keep) return {recipe};

  recipe->number = ++made_;
  const std::optional<Stacking> stacking = stacking_of(recipe->program, recipe->types);
  if (stacking && (program.batchable || (stacking->exact && stacking->small))) {
    recipe->stacking = stacking;
  }
  recent_.push_front({outline_, recipe});
  index_.emplace(Key{recent_.front().outline, recipe->program.nodes}, recent_.begin());
  if (recent_.size() > capacity_) {
    index_.erase({recent_.back().outline, recent_.back().recipe->program.nodes});
    recent_.pop_back();
  }
  return {recipe};
}

}  // namespace telemat
