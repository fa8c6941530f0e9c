// Short ways to write programs and plans in tests.
#pragma once

#include <cstring>
#include <vector>

#include "core/inference.h"
#include "server/plan/planner.h"
#include "tests/support/expect.h"

namespace telemat::testing {

template <class T>
InlineTensor tensor_of(std::vector<T> values, Shape shape) {
  const auto owner = std::make_shared<std::vector<T>>(std::move(values));
  return {{dtype_of<T>, std::move(shape)}, std::as_bytes(std::span{*owner}), owner};
}

template <class T>
std::vector<T> values_of(std::span<const std::byte> bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::ranges::copy(bytes, reinterpret_cast<std::byte*>(values.data()));
  return values;
}

inline const Destination kKept = NameWrite{"y"};

/// An input that is on the device already.
inline TensorRef resident(TensorType type) { return {NamedId{"x"}, std::move(type)}; }

/// A program of one node over all its inputs.
inline Program one_node(Operation operation, std::vector<Input> inputs, Destination to = Reply{}) {
  Node node{std::move(operation), {}};
  for (std::size_t i = 0; i < inputs.size(); ++i) node.operands.push_back(i);
  const std::size_t result = inputs.size();
  return {std::move(inputs), {std::move(node)}, {{result, std::move(to)}}};
}

/// On one device. `arriving` has a bit for each input.
inline Plan plan_of(const Program& program, const Rates& rates = {}, std::uint64_t arriving = 0) {
  std::vector<ValueType> types;
  PlanSetting setting{{rates}};
  for (const Input& input : program.inputs) {
    types.push_back(std::visit(Overloaded{[](const InlineTensor& t) { return ValueType{t.type}; },
                                          [](const TensorRef& r) { return ValueType{*r.type}; },
                                          [](const Scalar& s) { return ValueType::of(s); }},
                               input));
    setting.inputs.push_back({{{0, {0, types.back().tensor.size_bytes()}}}});
    setting.inputs.back().arriving = (arriving & 1U) != 0;
    arriving >>= 1U;
  }
  return must(make_plan(program, must(infer(program, types)), setting));
}

}  // namespace telemat::testing
