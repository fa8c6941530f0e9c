#include "wire/tensors.h"

#include <cstring>

#include "core/shape.h"

namespace telemat::wire {
namespace {

static_assert(static_cast<int>(DType::kBool) == v1::DTYPE_BOOL &&
              static_cast<int>(DType::kFloat64) == v1::DTYPE_FLOAT64);

template <class Message>
void encode_type(const TensorType& type, Message& out) {
  out.set_dtype(static_cast<v1::Dtype>(type.dtype));
  out.mutable_shape()->Add(type.shape.begin(), type.shape.end());
}

template <class Message>
StatusOr<TensorType> decode_type(int dtype, const Message& message) {
  ASSIGN_OR_RETURN(const DType known, decode_dtype(dtype));
  TensorType type{known, {message.shape().begin(), message.shape().end()}};
  RETURN_IF_ERROR(check_type(type));
  return type;
}

template <class Numbers>
StatusOr<InlineTensor> from_numbers(TensorType type, const Numbers& numbers) {
  if (numbers.size() != type.elements()) {
    return error(reason::kSizeMismatch, to_string(type), " has ", type.elements(),
                 " elements, but ", numbers.size(), " numbers came with it");
  }
  const auto bytes = std::make_shared<std::vector<std::byte>>(type.size_bytes());
  std::byte* at = bytes->data();
  for (const auto number : numbers) {
    RETURN_IF_ERROR(write_element(number, type.dtype, at));
    at += size_of(type.dtype);
  }
  return InlineTensor{std::move(type), *bytes, bytes};
}

}  // namespace

void encode(const TensorType& type, v1::TensorType& out) { encode_type(type, out); }

void encode(const LeasedId& id, v1::LeasedId& out) {
  out.set_lease(id.lease);
  out.set_id(id.id);
}

void encode(const TensorRef& ref, v1::TensorRef& out) {
  if (const auto* name = std::get_if<NamedId>(&ref.id)) {
    out.mutable_named()->set_name(name->name);
    if (name->generation) out.mutable_named()->set_generation(*name->generation);
  } else {
    encode(std::get<LeasedId>(ref.id), *out.mutable_leased());
  }
  if (ref.type) encode(*ref.type, *out.mutable_type());
}

void encode(const std::vector<Shard>& shards, Shards& out) {
  for (const Shard& shard : shards) {
    v1::Shard& message = *out.Add();
    message.set_device(shard.device);
    message.set_first_row(shard.first_row);
    message.set_rows(shard.rows);
  }
}

void encode(const TensorInfo& info, v1::TensorInfo& out) {
  out.set_name(info.name);
  out.set_generation(info.generation);
  encode(info.type, *out.mutable_type());
  out.set_size_bytes(info.type.size_bytes());
  encode(info.shards, *out.mutable_shards());
  out.set_durable(info.durable);
}

void encode(const InlineTensor& tensor, bool as_numbers, v1::TensorData& out) {
  encode_type(tensor.type, out);
  if (tensor.bytes.empty()) return;
  if (!as_numbers) return out.set_raw(tensor.bytes.data(), tensor.bytes.size());
  visit_dtype(tensor.type.dtype, [&]<class T>(T) {
    std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T> stored{};
    for (std::size_t at = 0; at < tensor.bytes.size(); at += sizeof stored) {
      std::memcpy(static_cast<void*>(&stored), &tensor.bytes[at], sizeof stored);
      if constexpr (std::is_integral_v<T>) {
        out.add_ints(static_cast<T>(stored));
      } else {
        out.add_floats(stored);
      }
    }
  });
}

StatusOr<DType> decode_dtype(int number) {
  if (number == v1::DTYPE_UNSPECIFIED) return error(reason::kBadDType, "a tensor has no dtype");
  if (!v1::Dtype_IsValid(number)) return error(reason::kUnknownEnum, "there is no dtype ", number);
  return static_cast<DType>(number);
}

StatusOr<TensorType> decode(const v1::TensorType& type) { return decode_type(type.dtype(), type); }

LeasedId decode(const v1::LeasedId& id) { return {id.lease(), id.id()}; }

StatusOr<TensorRef> decode(const v1::TensorRef& ref) {
  TensorRef result;
  if (ref.has_leased()) {
    result.id = decode(ref.leased());
  } else if (ref.has_named()) {
    const v1::NamedId& named = ref.named();
    result.id = NamedId{named.name(),
                        named.has_generation() ? std::optional(named.generation()) : std::nullopt};
  } else {
    return error(reason::kBadRequest, "a reference needs a lease and an id, or a name");
  }
  if (ref.has_type()) {
    ASSIGN_OR_RETURN(result.type, decode(ref.type()));
  }
  return result;
}

std::vector<Shard> decode(const Shards& shards) {
  std::vector<Shard> result;
  for (const v1::Shard& shard : shards) {
    result.push_back({shard.device(), shard.first_row(), shard.rows()});
  }
  return result;
}

StatusOr<TensorInfo> decode(const v1::TensorInfo& info) {
  ASSIGN_OR_RETURN(TensorType type, decode(info.type()));
  return TensorInfo{info.name(), info.generation(), std::move(type), decode(info.shards()),
                    info.durable()};
}

bool has_numbers(const v1::TensorData& data) {
  return !data.floats().empty() || !data.ints().empty();
}

StatusOr<InlineTensor> decode(const v1::TensorData& data, std::shared_ptr<const void> owner) {
  const bool floats = !data.floats().empty();
  const bool ints = !data.ints().empty();
  if ((floats && ints) || (has_numbers(data) && !data.raw().empty())) {
    return error(reason::kBadRequest,
                 "give a tensor's elements in only one of raw, floats and ints");
  }
  int dtype = data.dtype();
  if (dtype == v1::DTYPE_UNSPECIFIED && has_numbers(data)) {
    dtype = floats ? v1::DTYPE_FLOAT64 : v1::DTYPE_INT64;
  }
  ASSIGN_OR_RETURN(TensorType type, decode_type(dtype, data));
  if (floats) return from_numbers(std::move(type), data.floats());
  if (ints) return from_numbers(std::move(type), data.ints());
  if (data.raw().size() != type.size_bytes()) {
    return error(reason::kSizeMismatch, to_string(type), " takes ", type.size_bytes(),
                 " bytes, but ", data.raw().size(), " came with it");
  }
  return InlineTensor{std::move(type), std::as_bytes(std::span{data.raw()}), std::move(owner)};
}

}  // namespace telemat::wire
