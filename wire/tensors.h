// Tensors and references, to and from their messages. Decoding checks all that it reads.
#pragma once

#include <memory>

#include "core/error.h"
#include "core/program.h"
#include "telemat/v1/tensor.pb.h"

namespace telemat::wire {

using Shards = google::protobuf::RepeatedPtrField<v1::Shard>;

void encode(const TensorType& type, v1::TensorType& out);
void encode(const LeasedId& id, v1::LeasedId& out);
void encode(const TensorRef& ref, v1::TensorRef& out);
void encode(const std::vector<Shard>& shards, Shards& out);
void encode(const TensorInfo& info, v1::TensorInfo& out);

/// With no bytes, only the type and shape are written.
void encode(const InlineTensor& tensor, bool as_numbers, v1::TensorData& out);

StatusOr<DType> decode_dtype(int number);
StatusOr<TensorType> decode(const v1::TensorType& type);
LeasedId decode(const v1::LeasedId& id);
StatusOr<TensorRef> decode(const v1::TensorRef& ref);
std::vector<Shard> decode(const Shards& shards);
StatusOr<TensorInfo> decode(const v1::TensorInfo& info);

/// Raw bytes are not copied: the result refers to `data`, which `owner` must keep alive.
StatusOr<InlineTensor> decode(const v1::TensorData& data, std::shared_ptr<const void> owner);

bool has_numbers(const v1::TensorData& data);

}  // namespace telemat::wire
