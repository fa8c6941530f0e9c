#include "client/cli/functions.h"

#include <algorithm>
#include <utility>

#include "core/error.h"

namespace telemat::cli {
namespace {

using Method = Function::Method;

constexpr auto kOperands = ExpressionError::Cause::kOperands;

template <class Unsigned>
Unsigned to_unsigned(const Value& value) {
  const std::int64_t integer = to_integer(value);
  if (std::in_range<Unsigned>(integer)) return static_cast<Unsigned>(integer);
  throw ExpressionError(value.offset,
                        integer < 0 ? "this cannot be negative" : "this is too large");
}

Tensor flattened(Tensor a) { return reshape(std::move(a), {-1}); }

void add_elementwise(Functions& table) {
  const std::pair<const char*, Tensor (*)(Tensor)> unary[] = {
      {"negative", negative}, {"abs", abs},     {"absolute", abs},
      {"sqrt", sqrt},         {"exp", exp},     {"log", log},
      {"tanh", tanh},         {"isnan", isnan}, {"logical_not", logical_not}};
  for (const auto& [name, function] : unary) {
    table[name] = {"x", [f = function](const Call& call) { return f(call.tensor("x")); }};
  }
  const std::pair<const char*, Tensor (*)(Operand, Operand)> binary[] = {
      {"add", add},
      {"subtract", subtract},
      {"multiply", multiply},
      {"divide", divide},
      {"power", power},
      {"pow", power},
      {"maximum", maximum},
      {"minimum", minimum},
      {"equal", equal},
      {"not_equal", not_equal},
      {"less", less},
      {"less_equal", less_equal},
      {"greater", greater},
      {"greater_equal", greater_equal},
      {"logical_and", logical_and},
      {"logical_or", logical_or}};
  for (const auto& [name, function] : binary) {
    table[name] = {"x1, x2", [f = function](const Call& call) {
                     if (call["x1"].is<Number>() && call["x2"].is<Number>()) {
                       return f(call.tensor("x1"), call.tensor("x2"));
                     }
                     return f(call.operand("x1"), call.operand("x2"));
                   }};
  }
  table["where"] = {"condition, x, y", [](const Call& call) {
                      return where(call.tensor("condition"), call.operand("x"), call.operand("y"));
                    }};
}

void add_casts(Functions& table) {
  const auto cast = [](const Call& call) {
    return to_tensor(call.client(), call["a"], to_dtype(call["dtype"]));
  };
  table["astype"] = {"a, dtype", cast, Method::kYes};
  table["array"] = table["asarray"] = {"a, dtype=None", [cast](const Call& call) {
                                         return call.has("dtype") ? cast(call) : call.tensor("a");
                                       }};
  for (const std::string& name : dtype_names()) {
    // Python's own conversions give bare numbers, which no tensor can become.
    if (name != "int" && name != "float") table[name] = {"a, *, dtype=" + name, cast};
  }
}

Tensor reduce_by(ReduceOp op, const Call& call, std::uint32_t ddof = 0) {
  ReduceOptions options{.keepdims = to_flag(call["keepdims"]), .ddof = ddof};
  if (call.has("axis")) options.axes = to_axes(call["axis"]);
  if (!call.has("axis") || !options.axes.empty()) return reduce(op, call.tensor("a"), options);
  // The client takes no axes for all, but in NumPy each element is then reduced alone.
  const Tensor column = reshape(call.tensor("a"), {call.tensor("a").type().elements(), 1});
  return reshape(reduce(op, column, {.axes = {1}, .ddof = ddof}), call.tensor("a").shape());
}

Tensor norm_by(const Call& call) {
  // NumPy's second parameter is not the axis, so norm(x, 1) must not pass for that.
  if (call.has("ord")) {
    throw ExpressionError(call["ord"].offset,
                          "norm is always the root of the sum of squares, so its ord must be "
                          "None; for an axis, write axis=");
  }
  return reduce_by(ReduceOp::kNorm, call);
}

void add_reductions(Functions& table) {
  for (int i = 1; !name_of(static_cast<ReduceOp>(i)).empty(); ++i) {
    const auto op = static_cast<ReduceOp>(i);
    Function& function = table[std::string(name_of(op))];
    if (op == ReduceOp::kNorm) {
      function = {"a, ord=None, axis=None, keepdims=False", norm_by};
    } else if (op == ReduceOp::kVar || op == ReduceOp::kStd) {
      function = {"a, axis=None, *, ddof=0, keepdims=False", [op](const Call& call) {
                    return reduce_by(op, call, to_unsigned<std::uint32_t>(call["ddof"]));
                  }};
    } else {
      function = {"a, axis=None, *, keepdims=False",
                  [op](const Call& call) { return reduce_by(op, call); }};
    }
    function.method = Method::kYes;
  }
}

Tensor matmul_by(const Call& call) {
  MatMulOptions options;
  if (call.has("out_dtype")) options.out_dtype = to_dtype(call["out_dtype"]);
  const std::string* const word = call["precision"].as<std::string>();
  const std::optional<Precision> precision = word ? parse_precision(*word) : std::nullopt;
  if (!precision) {
    std::string choices;
    for (int i = 1; !name_of(static_cast<Precision>(i)).empty(); ++i) {
      absl::StrAppend(&choices, " ", quote(name_of(static_cast<Precision>(i))));
    }
    throw mismatch(call["precision"], "one of" + choices);
  }
  options.precision = *precision;
  return matmul(call.tensor("a"), call.tensor("b"), options);
}

Tensor transpose_by(const Call& call) {
  Tensor a = call.tensor("a");
  if (!call.has("axes")) return transpose(std::move(a));
  const Axes axes = to_axes(call["axes"]);
  if (axes.empty() && !a.shape().empty()) {
    throw ExpressionError(call["axes"].offset,
                          "this must list every axis of " + to_string(a.type()), kOperands);
  }
  return transpose(std::move(a), axes);
}

/// The axes are those of a result with `rank` axes. They come back ascending, none negative.
Axes in_order(const Value& value, std::size_t rank) {
  Axes axes = to_axes(value);
  for (int& axis : axes) {
    if (axis < -static_cast<int>(rank) || axis >= static_cast<int>(rank)) {
      throw ExpressionError(value.offset,
                            absl::StrCat("axis ", axis, " is out of range for ", rank, " axes"),
                            kOperands);
    }
    if (axis < 0) axis += static_cast<int>(rank);
  }
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) {
    throw ExpressionError(value.offset, "an axis is repeated", kOperands);
  }
  return axes;
}

Tensor expand_dims_by(const Call& call) {
  Tensor a = call.tensor("a");
  for (const int axis : in_order(call["axis"], a.shape().size() + to_axes(call["axis"]).size())) {
    a = expand_dims(std::move(a), axis);
  }
  return a;
}

Tensor squeeze_by(const Call& call) {
  Tensor a = call.tensor("a");
  if (!call.has("axis")) {
    Shape shape = a.shape();
    std::erase(shape, 1);
    return reshape(std::move(a), shape);
  }
  const Axes axes = in_order(call["axis"], a.shape().size());
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) a = squeeze(std::move(a), *axis);
  return a;
}

/// With no axis, NumPy works along the flattened tensor.
Tensor along_axis(const Call& call, Tensor a) {
  return call.has("axis") ? a : flattened(std::move(a));
}
int axis_of(const Call& call) { return call.has("axis") ? to_axis(call["axis"]) : 0; }

Tensor concatenate_by(const Call& call) {
  const Sequence* const arrays = call["arrays"].as<Sequence>();
  if (!arrays || arrays->items.empty()) {
    throw mismatch(call["arrays"], "a list or tuple of one or more tensors");
  }
  std::vector<Tensor> parts;
  parts.reserve(arrays->items.size());
  for (const Value& item : arrays->items) {
    parts.push_back(along_axis(call, to_tensor(call.client(), item)));
  }
  return concatenate(parts, axis_of(call));
}

void add_arrangements(Functions& table) {
  table["transpose"] = {"a, axes=None", transpose_by, Method::kSpread};
  table["reshape"] = {
      "a, shape",
      [](const Call& call) { return reshape(call.tensor("a"), to_shape(call["shape"])); },
      Method::kSpread};
  table["ravel"] = {"a", [](const Call& call) { return flattened(call.tensor("a")); },
                    Method::kYes};
  table["broadcast_to"] = {"a, shape", [](const Call& call) {
                             return broadcast_to(call.tensor("a"), to_shape(call["shape"]));
                           }};
  table["expand_dims"] = {"a, axis", expand_dims_by};
  table["squeeze"] = {"a, axis=None", squeeze_by, Method::kYes};
  table["concatenate"] = table["concat"] = {"arrays, axis=0", concatenate_by};
}

Content topk_by(const Call& call) {
  auto best = topk(call.tensor("a"), to_integer(call["k"]),
                   {.axis = to_axis(call["axis"]), .smallest = to_flag(call["smallest"])});
  return Sequence{Sequence::Kind::kTopK, {{std::move(best.values)}, {std::move(best.indices)}}};
}

void add_selections(Functions& table) {
  table["take"] = {"a, indices, axis=None",
                   [](const Call& call) {
                     return take(along_axis(call, call.tensor("a")), call.indices("indices"),
                                 axis_of(call));
                   },
                   Method::kYes};
  table["take_along_axis"] = {"a, indices, axis=-1", [](const Call& call) {
                                return take_along_axis(along_axis(call, call.tensor("a")),
                                                       call.indices("indices"), axis_of(call));
                              }};
  table["topk"] = {"a, k, axis=-1, smallest=False", topk_by, Method::kYes};
  table["segment_sum"] = {"a, labels, segments", [](const Call& call) {
                            return segment_sum(call.tensor("a"), call.indices("labels"),
                                               to_integer(call["segments"]));
                          }};
}

std::optional<DType> dtype_if_any(const Call& call) {
  return call.has("dtype") ? std::optional{to_dtype(call["dtype"])} : std::nullopt;
}

Tensor full_by(const Call& call) {
  return call.client().full(to_shape(call["shape"]), call.operand("fill_value"),
                            dtype_if_any(call));
}

Tensor eye_by(const Call& call) {
  EyeOptions options{.diagonal = to_integer(call["k"]), .dtype = to_dtype(call["dtype"])};
  if (call.has("M")) options.columns = to_integer(call["M"]);
  return call.client().eye(to_integer(call["N"]), options);
}

Tensor arange_by(const Call& call) {
  const Number start = call.has("stop") ? to_number(call["start"]) : Number{std::int64_t{0}};
  const Number stop = to_number(call[call.has("stop") ? "stop" : "start"]);
  return call.client().arange(start, stop, to_number(call["step"]), dtype_if_any(call));
}

void add_creations(Functions& table) {
  table["full"] = {"shape, fill_value, dtype=None", full_by};
  table["zeros"] = {"shape, dtype=float64", [](const Call& call) {
                      return call.client().zeros(to_shape(call["shape"]), to_dtype(call["dtype"]));
                    }};
  table["ones"] = {"shape, dtype=float64", [](const Call& call) {
                     return call.client().ones(to_shape(call["shape"]), to_dtype(call["dtype"]));
                   }};
  table["eye"] = {"N, M=None, k=0, dtype=float64", eye_by};
  table["arange"] = {"start, stop=None, step=1, dtype=None", arange_by};
  // NumPy's take a range or a mean first, so these take only the shape by position.
  table["uniform"] = {"shape, *, seed, dtype=float64", [](const Call& call) {
                        return call.client().uniform(to_shape(call["shape"]),
                                                     to_unsigned<std::uint64_t>(call["seed"]),
                                                     to_dtype(call["dtype"]));
                      }};
  table["normal"] = {"shape, *, seed, dtype=float64", [](const Call& call) {
                       return call.client().normal(to_shape(call["shape"]),
                                                   to_unsigned<std::uint64_t>(call["seed"]),
                                                   to_dtype(call["dtype"]));
                     }};
}

/// Makes one tuple of the arguments after the subject, if there are several.
void gather_spread(std::vector<Argument>& arguments) {
  const auto first = arguments.begin() + 1;
  const auto last =
      std::find_if(first, arguments.end(), [](const Argument& a) { return a.keyword; });
  if (last - first < 2) return;
  Sequence tuple;
  tuple.items.reserve(last - first);
  for (auto at = first; at != last; ++at) tuple.items.push_back(std::move(at->value));
  first->value = {tuple, tuple.items[0].offset};
  arguments.erase(first + 1, last);
}

}  // namespace

const Functions& functions() {
  static const Functions all = [] {
    Functions table{{"matmul", {"a, b, *, out_dtype=None, precision=full", matmul_by}}};
    add_elementwise(table);
    add_casts(table);
    add_reductions(table);
    add_arrangements(table);
    add_selections(table);
    add_creations(table);
    return table;
  }();
  return all;
}

Content call_function(const Client& client, const Syntax& node, std::vector<Argument> arguments) {
  const Function& function = functions().at(node.text);
  if (node.kind == Syntax::Kind::kMethod && function.method == Method::kSpread) {
    gather_spread(arguments);
  }
  return function.body(Call(client, node, function.parameters, std::move(arguments)));
}

}  // namespace telemat::cli
