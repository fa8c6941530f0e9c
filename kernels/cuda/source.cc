#include "kernels/cuda/source.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "core/limbs.h"

namespace telemat::cuda {
namespace {

using absl::StrAppend;
using absl::StrCat;

/// Above this, one call for each element costs less than compiling the group for each lane.
constexpr std::size_t kMostInlinedNodes = 24;

const char* type_name(DType dtype) {
  constexpr std::array kNames{"bool",      "unsigned char", "signed char",   "short", "int",
                              "long long", "__half",        "__nv_bfloat16", "float", "double"};
  return kNames.at(static_cast<std::size_t>(dtype) - 1);
}

int significant_bits(DType dtype) {
  if (dtype == DType::kFloat16) return 11;
  if (dtype == DType::kBFloat16) return 8;
  return dtype == DType::kFloat32 ? 24 : 53;
}

std::string expression(const Group::Node& node) {
  const std::size_t operand = node.operands[0];
  const char* type = type_name(node.dtype);
  const std::string values = StrCat("(v", absl::StrJoin(node.operands, ", v"), ")");
  switch (node.kind) {
    case Group::Kind::kLoad:
      return StrCat("x", operand);
    case Group::Kind::kScalar:
      return StrCat("from_bits<", type, ">(scalars[", operand, "])");
    case Group::Kind::kCast:
      return StrCat("cast<", type, ">", values);
    case Group::Kind::kUniform:
      return StrCat("ops::uniform<", type, ", ", significant_bits(node.dtype), ">", values);
    case Group::Kind::kNormal:
      return StrCat("ops::normal<", type, ">", values);
    case Group::Kind::kLookup:
      return StrCat("ops::lookup<", type, ">(x", operand, ", v", node.operands[1], ", scalars + ",
                    node.operands[2], ")");
    case Group::Kind::kApply:
      break;
  }
  return StrCat("ops::", info_of(node.op).name, values);
}

/// What one lane of the input's pack holds.
std::string lane_type(const Layout& input) {
  const char* type = type_name(input.dtype);
  return input.role == Role::kTable ? StrCat("const Stored<", type, ">*") : type;
}

std::string group_source(const Group& group, const std::vector<Layout>& inputs) {
  std::string members;
  std::string visits;
  std::string parameters;
  std::string lanes;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string lane = lane_type(inputs[i]);
    StrAppend(&members, inputs[i].role == Role::kElements ? " Pack<" : " Addresses<", lane,
              ", kLanes> x", i, ";");
    StrAppend(&visits, " visit(packs.x", i, ", ", i, ");");
    StrAppend(&parameters, lane, " x", i, ", ");
    StrAppend(&lanes, "packs.x", i, "[lane], ");
  }
  std::string text = StrCat("struct Group {\n  using Result = ", type_name(group.dtype()), ";\n");
  StrAppend(&text, "  static constexpr int kInputs = ", std::max<std::size_t>(inputs.size(), 1),
            ";\n  static constexpr int kWidestBytes = ", widest_bytes(group), ";\n");
  StrAppend(&text, "  template <int kLanes> struct Packs {", members, " };\n");
  StrAppend(&text, "  template <class P, class Visit>\n",
            "  static __forceinline__ void each(P& packs, Visit visit) {", visits, " }\n");
  StrAppend(&text, "  template <class P> static __forceinline__ Result apply(\n",
            "      const P& packs, int lane, const unsigned long long* scalars) {\n",
            "    return compute(", lanes, "scalars);\n  }\n");
  StrAppend(&text, "  static ",
            group.nodes.size() > kMostInlinedNodes ? "__noinline__" : "__forceinline__",
            " Result compute(", parameters, "const unsigned long long* scalars) {\n");
  for (std::size_t i = 0; i < group.nodes.size(); ++i) {
    StrAppend(&text, "    const ", type_name(group.nodes[i].dtype), " v", i, " = ",
              expression(group.nodes[i]), ";\n");
  }
  return StrCat(text, "    return v", group.nodes.size() - 1, ";\n  }\n};\n");
}

std::string alias(const char* name, DType dtype) {
  return StrCat("using ", name, " = ", type_name(dtype), ";\n");
}

std::string reducer_source(ReduceOp op, DType element, DType result) {
  return StrCat(alias("Out", result), "using Reducer = reducers::", std::string(name_of(op)), "<",
                type_name(element), ">;\n");
}

std::string assemble(const std::string& definitions, const char* kernels) {
  std::string text;
  if (definitions.find("__half") != std::string::npos) text += "#include \"cuda_fp16.h\"\n";
  if (definitions.find("__nv_bfloat16") != std::string::npos) text += "#include \"cuda_bf16.h\"\n";
  return StrCat(text, "#include \"operations.cuh\"\n#include \"reducers.cuh\"\n",
                "namespace telemat::cuda {\n", definitions, "}\n#include \"", kernels, "\"\n");
}

}  // namespace

int widest_bytes(const Group& group) {
  std::size_t widest = size_of(group.dtype());
  for (const Group::Node& node : group.nodes) {
    if (node.kind == Group::Kind::kLoad) widest = std::max(widest, size_of(node.dtype));
  }
  return static_cast<int>(widest);
}

std::string module_source(const Launch& launch) {
  const DType out = launch.output.dtype;
  const auto group = [&](const auto& kernel) { return group_source(kernel.group, launch.inputs); };
  const auto in_and_out = [&] { return alias("In", launch.inputs[0].dtype) + alias("Out", out); };
  // A launch that writes states has no use for Out, so it shares the module of one that finishes.
  const auto reducer = [&](ReduceOp op, DType element, bool finishes) {
    return reducer_source(op, element, finishes ? out : result_dtype(op, element));
  };
  return std::visit(
      Overloaded{
          [&](const MapKernel& map) { return assemble(group(map), "map_tiles.cuh"); },
          [&](const ReduceKernel& reduce) {
            return assemble(group(reduce) + reducer(reduce.op, reduce.group.dtype(), !reduce.part),
                            "reduce.cuh");
          },
          [&](const CombineKernel& combine) {
            return assemble(reducer(combine.op, combine.element, combine.finish), "combine.cuh");
          },
          [&](const ProductKernel&) {
            if (!uses_limbs(launch)) return assemble(in_and_out(), "product.cuh");
            return assemble(
                StrCat(in_and_out(), "constexpr int kLimbs = ", limb_count(launch), ";\n"),
                is_float(out) ? "limb_floats.cuh" : "limb_integers.cuh");
          },
          [&](const TopKernel& top) { return assemble(group(top), "top.cuh"); },
          [&](const MergeTopKernel& merge) {
            return assemble(alias("Element", merge.element), "top_merge.cuh");
          },
          [&](const SegmentKernel&) {
            return assemble(in_and_out() + alias("Label", launch.inputs[1].dtype), "segments.cuh");
          },
      },
      launch.kernel);
}

}  // namespace telemat::cuda
