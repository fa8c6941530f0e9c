// Changes requests field by field, since changing their bytes seldom leaves a program to plan.
#include <google/protobuf/descriptor.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "telemat/v1/compute_service.pb.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace telemat::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

#if GOOGLE_PROTOBUF_VERSION < 4022000
/// Protobuf would log each string that is not UTF-8.
[[maybe_unused]] auto* const kLogger = google::protobuf::SetLogHandler(nullptr);
#endif

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  int below(int count) { return count > 0 ? static_cast<int>(random_() % count) : 0; }

  void change_a_field(Message& root) {
    std::vector<Message*> messages;
    collect(root, messages);
    Message& message = *messages[below(static_cast<int>(messages.size()))];
    const Reflection& access = *message.GetReflection();
    std::vector<const FieldDescriptor*> present;
    access.ListFields(message, &present);
    const auto& all = *message.GetDescriptor();
    const FieldDescriptor* field = present.empty() || below(3) == 0
                                       ? all.field(below(all.field_count()))
                                       : present[below(static_cast<int>(present.size()))];
    if (!field->is_repeated()) {
      return below(8) == 0 ? access.ClearField(&message, field) : set(message, field);
    }
    // One element is replaced, added or removed.
    const int size = access.FieldSize(message, field);
    const int change = size == 0 ? 0 : below(4);
    if (change != 1) add(message, field);
    if (change == 0) return;
    access.SwapElements(&message, field, below(size), access.FieldSize(message, field) - 1);
    access.RemoveLast(&message, field);
  }

  /// Gives one length a new value in all the inputs, which keeps their shapes in agreement.
  void change_a_length(v1::Program& program) {
    std::vector<std::int64_t*> lengths;
    for (v1::Operand& input : *program.mutable_inputs()) {
      if (!input.has_ref()) continue;
      for (auto& length : *input.mutable_ref()->mutable_type()->mutable_shape()) {
        lengths.push_back(&length);
      }
    }
    if (lengths.empty()) return;
    const std::int64_t before = *lengths[below(static_cast<int>(lengths.size()))];
    const std::int64_t after = integer();
    for (std::int64_t* length : lengths) *length = *length == before ? after : *length;
  }

  /// Appends one of `source`'s nodes, over recent values, and makes it an output.
  void add_a_node(v1::Program& program, const v1::Program& source) {
    if (source.nodes().empty()) return;
    v1::Node node = source.nodes(below(source.nodes_size()));
    const int values = program.inputs_size() + program.nodes_size();
    for (auto& operand : *node.mutable_operands()) operand = values - 1 - below(below(values + 1));
    *program.add_nodes() = node;
    const bool another = program.outputs().empty() || below(4) == 0;
    (another ? program.add_outputs() : program.mutable_outputs(0))->set_value(values);
  }

 private:
  static void collect(Message& message, std::vector<Message*>& found) {
    found.push_back(&message);
    const Reflection& access = *message.GetReflection();
    std::vector<const FieldDescriptor*> fields;
    access.ListFields(message, &fields);
    for (const FieldDescriptor* field : fields) {
      if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
      if (!field->is_repeated()) collect(*access.MutableMessage(&message, field), found);
      for (int i = 0; field->is_repeated() && i < access.FieldSize(message, field); ++i) {
        collect(*access.MutableRepeatedMessage(&message, field, i), found);
      }
    }
  }

  /// Small, or next to a power of two, or an extreme.
  std::int64_t integer() {
    using Range = std::numeric_limits<std::int64_t>;
    if (below(2) == 0) return below(12) - 3;
    if (below(16) == 0) return below(2) == 0 ? Range::min() + below(2) : Range::max();
    const std::int64_t large = (std::int64_t{1} << below(below(2) == 0 ? 16 : 63)) + below(3) - 1;
    return below(8) == 0 ? -large : large;
  }

  double real() {
    using Range = std::numeric_limits<double>;
    const double choices[] = {0.5, -0.0, Range::max(), -Range::infinity(), Range::quiet_NaN()};
    return below(2) == 0 ? choices[below(5)] : static_cast<double>(integer());
  }

  void set(Message& message, const FieldDescriptor* field) {
    const Reflection& access = *message.GetReflection();
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return access.SetInt32(&message, field, static_cast<std::int32_t>(integer()));
      case FieldDescriptor::CPPTYPE_UINT32:
        return access.SetUInt32(&message, field, static_cast<std::uint32_t>(integer()));
      case FieldDescriptor::CPPTYPE_INT64:
        return access.SetInt64(&message, field, integer());
      case FieldDescriptor::CPPTYPE_UINT64:
        return access.SetUInt64(&message, field, below(4) == 0 ? integer() : below(32));
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return access.SetDouble(&message, field, real());
      case FieldDescriptor::CPPTYPE_BOOL:
        return access.SetBool(&message, field, !access.GetBool(message, field));
      case FieldDescriptor::CPPTYPE_ENUM:
        return access.SetEnumValue(&message, field, below(field->enum_type()->value_count() + 1));
      case FieldDescriptor::CPPTYPE_MESSAGE:
        return change_a_field(*access.MutableMessage(&message, field));
      default:
        return access.SetString(&message, field, std::string(below(17), 'a'));
    }
  }

  void add(Message& message, const FieldDescriptor* field) {
    const Reflection& access = *message.GetReflection();
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_INT32:
        return access.AddInt32(&message, field, static_cast<std::int32_t>(integer()));
      case FieldDescriptor::CPPTYPE_UINT32:
        return access.AddUInt32(&message, field, below(8));
      case FieldDescriptor::CPPTYPE_INT64:
        return access.AddInt64(&message, field, integer());
      case FieldDescriptor::CPPTYPE_DOUBLE:
        return access.AddDouble(&message, field, real());
      default:
        const int size = access.FieldSize(message, field);
        Message& added = *access.AddMessage(&message, field);
        if (size > 0) added.CopyFrom(access.GetRepeatedMessage(message, field, below(size)));
        change_a_field(added);
    }
  }

  std::mt19937 random_;
};

/// 0 if it does not fit.
std::size_t write(const Message& message, std::uint8_t* out, std::size_t most) {
  return message.SerializeToArray(out, static_cast<int>(most)) ? message.ByteSizeLong() : 0;
}

}  // namespace
}  // namespace telemat::fuzz

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  telemat::fuzz::Mutator mutator(seed);
  telemat::v1::ExecuteRequest request;
  const int choice = mutator.below(8);
  if (choice == 0 || !request.ParseFromArray(data, static_cast<int>(size))) {
    return LLVMFuzzerMutate(data, size, most);
  }
  if (choice == 1) {
    mutator.change_a_length(*request.mutable_program());
  } else {
    mutator.change_a_field(request);
  }
  return telemat::fuzz::write(request, data, most);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* data, std::size_t size,
                                                 const std::uint8_t* other, std::size_t other_size,
                                                 std::uint8_t* out, std::size_t most,
                                                 unsigned seed) {
  telemat::v1::ExecuteRequest request;
  telemat::v1::ExecuteRequest source;
  if (!request.ParseFromArray(data, static_cast<int>(size)) ||
      !source.ParseFromArray(other, static_cast<int>(other_size))) {
    return 0;
  }
  telemat::fuzz::Mutator(seed).add_a_node(*request.mutable_program(), source.program());
  return telemat::fuzz::write(request, out, most);
}
