#include "wire/operations.h"

#include "wire/tensors.h"

namespace telemat::wire {
namespace {

static_assert(static_cast<int>(ElementwiseOp::kWhere) == v1::ELEMENTWISE_OP_WHERE &&
              static_cast<int>(ReduceOp::kAny) == v1::REDUCE_OP_ANY &&
              static_cast<int>(Precision::kFast) == v1::PRECISION_FAST &&
              static_cast<int>(Distribution::kNormal) == v1::DISTRIBUTION_NORMAL);

void encode_operation(ElementwiseOp op, v1::Node& out) {
  out.set_elementwise(static_cast<v1::ElementwiseOp>(op));
}

void encode_operation(const MatMulOptions& options, v1::Node& out) {
  v1::MatMulOptions& matmul = *out.mutable_matmul();
  matmul.set_transpose_a(options.transpose_a);
  matmul.set_transpose_b(options.transpose_b);
  if (options.out_dtype) matmul.set_out_dtype(static_cast<v1::Dtype>(*options.out_dtype));
  matmul.set_precision(static_cast<v1::Precision>(options.precision));
}

void encode_operation(const Reduction& reduction, v1::Node& out) {
  out.mutable_reduce()->set_op(static_cast<v1::ReduceOp>(reduction.op));
  v1::ReduceOptions& options = *out.mutable_reduce()->mutable_options();
  options.mutable_axes()->Add(reduction.options.axes.begin(), reduction.options.axes.end());
  options.set_keepdims(reduction.options.keepdims);
  options.set_ddof(reduction.options.ddof);
}

void encode_operation(const Transpose& transpose, v1::Node& out) {
  out.mutable_transpose()->mutable_axes()->Add(transpose.axes.begin(), transpose.axes.end());
}

void encode_operation(const Cast& cast, v1::Node& out) {
  out.mutable_cast()->set_dtype(static_cast<v1::Dtype>(cast.dtype));
}

void encode_operation(const Reshape& reshape, v1::Node& out) {
  out.mutable_reshape()->mutable_shape()->Add(reshape.shape.begin(), reshape.shape.end());
}

void encode_operation(const Slice& slice, v1::Node& out) {
  v1::Slice& message = *out.mutable_slice();
  for (const Range& range : slice.ranges) {
    v1::Range& to = *message.add_ranges();
    if (range.start) to.set_start(*range.start);
    if (range.stop) to.set_stop(*range.stop);
    to.set_step(range.step);
  }
}

void encode_operation(const Broadcast& broadcast, v1::Node& out) {
  out.mutable_broadcast()->mutable_shape()->Add(broadcast.shape.begin(), broadcast.shape.end());
}

void encode_operation(const Concatenate& how, v1::Node& out) {
  out.mutable_concatenate()->set_axis(how.axis);
}

void encode_operation(const Take& take, v1::Node& out) { out.mutable_take()->set_axis(take.axis); }

void encode_operation(const TakeAlongAxis& take, v1::Node& out) {
  out.mutable_take_along_axis()->set_axis(take.axis);
}

void encode_operation(const Full& full, v1::Node& out) {
  encode(full.type, *out.mutable_full()->mutable_type());
}

void encode_operation(const Eye& eye, v1::Node& out) {
  encode(eye.type, *out.mutable_eye()->mutable_type());
  out.mutable_eye()->set_diagonal(eye.diagonal);
}

void encode_operation(const Arange& arange, v1::Node& out) {
  out.mutable_arange()->set_dtype(arange.dtype ? static_cast<v1::Dtype>(*arange.dtype)
                                               : v1::DTYPE_UNSPECIFIED);
}

void encode_operation(const Random& random, v1::Node& out) {
  v1::Random& to = *out.mutable_random();
  to.set_distribution(static_cast<v1::Distribution>(random.distribution));
  encode(random.type, *to.mutable_type());
  to.set_seed(random.seed);
}

void encode_operation(const TopK& top, v1::Node& out) {
  v1::TopK& to = *out.mutable_topk();
  to.set_k(top.k);
  to.set_axis(top.options.axis);
  to.set_smallest(top.options.smallest);
  to.set_indices(top.indices);
}

void encode_operation(const SegmentSum& sum, v1::Node& out) {
  out.mutable_segment_sum()->set_segments(sum.segments);
}

StatusOr<std::optional<DType>> decode_optional_dtype(v1::Dtype dtype) {
  if (dtype == v1::DTYPE_UNSPECIFIED) return std::optional<DType>();
  ASSIGN_OR_RETURN(const DType given, decode_dtype(dtype));
  return std::optional(given);
}

StatusOr<Operation> decode_operation(const v1::MatMulOptions& matmul) {
  MatMulOptions options{matmul.transpose_a(), matmul.transpose_b()};
  ASSIGN_OR_RETURN(options.out_dtype, decode_optional_dtype(matmul.out_dtype()));
  if (matmul.precision() != v1::PRECISION_UNSPECIFIED) {
    options.precision = static_cast<Precision>(matmul.precision());
  }
  return Operation(options);
}

Operation decode_operation(const v1::Reduction& reduction) {
  const v1::ReduceOptions& options = reduction.options();
  return Reduction{
      static_cast<ReduceOp>(reduction.op()),
      {{options.axes().begin(), options.axes().end()}, options.keepdims(), options.ddof()}};
}

Operation decode_operation(const v1::Slice& message) {
  Slice slice;
  for (const v1::Range& from : message.ranges()) {
    Range& range = slice.ranges.emplace_back();
    if (from.has_start()) range.start = from.start();
    if (from.has_stop()) range.stop = from.stop();
    if (from.has_step()) range.step = from.step();
  }
  return slice;
}

Operation decode_operation(const v1::TopK& top) {
  return TopK{top.k(), {top.has_axis() ? top.axis() : -1, top.smallest()}, top.indices()};
}

/// `make` builds the operation from a part of it that may be refused.
template <class Part, class Make>
StatusOr<Operation> built_from(StatusOr<Part> part, Make make) {
  RETURN_IF_ERROR(part.status());
  return Operation(make(*std::move(part)));
}

template <class List, class Field>
List list_of(const Field& field) {
  return List(field.begin(), field.end());
}

}  // namespace

void encode(const Operation& operation, v1::Node& out) {
  std::visit([&](const auto& kind) { encode_operation(kind, out); }, operation);
}

StatusOr<Operation> decode(const v1::Node& node) {
  switch (node.operation_case()) {
    case v1::Node::kElementwise:
      if (node.elementwise() == v1::ELEMENTWISE_OP_UNSPECIFIED) break;
      return Operation(static_cast<ElementwiseOp>(node.elementwise()));
    case v1::Node::kMatmul:
      return decode_operation(node.matmul());
    case v1::Node::kReduce:
      if (node.reduce().op() == v1::REDUCE_OP_UNSPECIFIED) break;
      return decode_operation(node.reduce());
    case v1::Node::kTranspose:
      return Operation(Transpose{list_of<Axes>(node.transpose().axes())});
    case v1::Node::kCast:
      return built_from(decode_dtype(node.cast().dtype()), [](DType to) { return Cast{to}; });
    case v1::Node::kReshape:
      return Operation(Reshape{list_of<Shape>(node.reshape().shape())});
    case v1::Node::kSlice:
      return decode_operation(node.slice());
    case v1::Node::kBroadcast:
      return Operation(Broadcast{list_of<Shape>(node.broadcast().shape())});
    case v1::Node::kConcatenate:
      return Operation(Concatenate{node.concatenate().axis()});
    case v1::Node::kTake:
      return Operation(Take{node.take().axis()});
    case v1::Node::kTakeAlongAxis:
      return Operation(TakeAlongAxis{node.take_along_axis().axis()});
    case v1::Node::kFull:
      return built_from(decode(node.full().type()),
                        [](TensorType type) { return Full{std::move(type)}; });
    case v1::Node::kEye:
      return built_from(decode(node.eye().type()), [&](TensorType type) {
        return Eye{std::move(type), node.eye().diagonal()};
      });
    case v1::Node::kArange:
      return built_from(decode_optional_dtype(node.arange().dtype()),
                        [](std::optional<DType> dtype) { return Arange{dtype}; });
    case v1::Node::kRandom:
      if (node.random().distribution() == v1::DISTRIBUTION_UNSPECIFIED) break;
      return built_from(decode(node.random().type()), [&](TensorType type) {
        return Random{static_cast<Distribution>(node.random().distribution()), std::move(type),
                      node.random().seed()};
      });
    case v1::Node::kTopk:
      return decode_operation(node.topk());
    case v1::Node::kSegmentSum:
      return Operation(SegmentSum{node.segment_sum().segments()});
    case v1::Node::OPERATION_NOT_SET:
      break;
  }
  return error(reason::kBadRequest, "the operation is not specified");
}

}  // namespace telemat::wire
