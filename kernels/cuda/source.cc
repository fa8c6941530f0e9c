#include "kernels/cuda/source.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace telemat::cuda {
namespace {

using absl::StrAppend;
using absl::StrCat;

const char* type_name(DType dtype) {
  constexpr std::array kNames{"bool",      "unsigned char", "signed char",   "short", "int",
                              "long long", "__half",        "__nv_bfloat16", "float", "double"};
  return kNames.at(static_cast<std::size_t>(dtype) - 1);
}

std::string expression(const Group::Node& node) {
  const std::size_t operand = node.operands[0];
  switch (node.kind) {
    case Group::Kind::kLoad:
      return StrCat("packs.x", operand, "[lane]");
    case Group::Kind::kScalar:
      return StrCat("from_bits<", type_name(node.dtype), ">(scalars[", operand, "])");
    case Group::Kind::kCast:
      return StrCat("cast<", type_name(node.dtype), ">(v", operand, ")");
    case Group::Kind::kApply:
      break;
  }
  return StrCat(info_of(node.op).name, "(v", absl::StrJoin(node.operands, ", v"), ")");
}

std::string group_source(const Group& group, const std::vector<Layout>& inputs) {
  std::string members;
  std::string visits;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    StrAppend(&members, " Pack<", type_name(inputs[i].dtype), ", kLanes> x", i, ";");
    StrAppend(&visits, " visit(packs.x", i, ", ", i, ");");
  }
  std::string text = StrCat("struct Group {\n  using Result = ", type_name(group.dtype()), ";\n");
  StrAppend(&text, "  static constexpr int kInputs = ", std::max<std::size_t>(inputs.size(), 1),
            ";\n  static constexpr int kWidestBytes = ", widest_bytes(group), ";\n");
  StrAppend(&text, "  template <int kLanes> struct Packs {", members, " };\n");
  StrAppend(&text, "  template <class P, class Visit>\n",
            "  static __forceinline__ void each(P& packs, Visit visit) {", visits, " }\n");
  StrAppend(&text, "  template <class P> static __forceinline__ Result apply(\n",
            "      const P& packs, int lane, const unsigned long long* scalars) {\n");
  for (std::size_t i = 0; i < group.nodes.size(); ++i) {
    StrAppend(&text, "    const ", type_name(group.nodes[i].dtype), " v", i, " = ",
              expression(group.nodes[i]), ";\n");
  }
  return StrCat(text, "    return v", group.nodes.size() - 1, ";\n  }\n};\n");
}

std::string out_source(DType dtype) { return StrCat("using Out = ", type_name(dtype), ";\n"); }

std::string reducer_source(ReduceOp op, DType element, DType result) {
  return StrCat(out_source(result), "using Reducer = reducers::", std::string(name_of(op)), "<",
                type_name(element), ">;\n");
}

std::string assemble(const std::string& definitions, const char* kernels) {
  std::string text;
  if (definitions.find("__half") != std::string::npos) text += "#include \"cuda_fp16.h\"\n";
  if (definitions.find("__nv_bfloat16") != std::string::npos) text += "#include \"cuda_bf16.h\"\n";
  return StrCat(text, "#include \"memory.cuh\"\n#include \"reducers.cuh\"\n",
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
  if (const auto* map = std::get_if<MapKernel>(&launch.kernel)) {
    return assemble(group_source(map->group, launch.inputs), "map.cuh");
  }
  if (const auto* reduce = std::get_if<ReduceKernel>(&launch.kernel)) {
    // A part writes no Out, so it can share the module of the whole reduction.
    const DType element = reduce->group.dtype();
    const DType result = reduce->part ? result_dtype(reduce->op, element) : launch.output.dtype;
    return assemble(
        group_source(reduce->group, launch.inputs) + reducer_source(reduce->op, element, result),
        "reduce.cuh");
  }
  if (const auto* combine = std::get_if<CombineKernel>(&launch.kernel)) {
    return assemble(reducer_source(combine->op, combine->element, launch.output.dtype),
                    "combine.cuh");
  }
  return assemble(StrCat("using In = ", type_name(launch.inputs[0].dtype), ";\n",
                         out_source(launch.output.dtype)),
                  "product.cuh");
}

}  // namespace telemat::cuda
