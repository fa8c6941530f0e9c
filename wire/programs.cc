#include "wire/programs.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/unknown_field_set.h>

#include <algorithm>

#include "wire/operations.h"
#include "wire/tensors.h"

namespace telemat::wire {
namespace {

using google::protobuf::FieldDescriptor;

void encode_input(const Input& input, v1::Operand& out) {
  const auto scalar = Overloaded{[&](bool x) { out.mutable_scalar()->set_bool_value(x); },
                                 [&](std::int64_t x) { out.mutable_scalar()->set_int_value(x); },
                                 [&](double x) { out.mutable_scalar()->set_float_value(x); }};
  std::visit(Overloaded{[&](const InlineTensor& t) { encode(t, false, *out.mutable_data()); },
                        [&](const TensorRef& ref) { encode(ref, *out.mutable_ref()); },
                        [&](const Scalar& number) { std::visit(scalar, number); }},
             input);
}

void encode_destination(const Destination& destination, v1::Destination& out) {
  if (const auto* write = std::get_if<NameWrite>(&destination)) {
    out.mutable_named()->set_name(write->name);
    if (write->if_generation) out.mutable_named()->set_if_generation(*write->if_generation);
    out.mutable_named()->set_durable(write->durable);
  } else if (const auto* id = std::get_if<LeasedId>(&destination)) {
    encode(*id, *out.mutable_leased());
  } else {
    out.set_reply(std::get<Reply>(destination).as_numbers ? v1::ENCODING_NUMBERS
                                                          : v1::ENCODING_RAW);
  }
}

StatusOr<Input> decode_input(const v1::Operand& operand, const std::shared_ptr<const void>& owner) {
  if (operand.has_data()) return decode(operand.data(), owner);
  if (operand.has_ref()) return decode(operand.ref());
  const v1::Scalar& scalar = operand.scalar();
  if (scalar.has_bool_value()) return Input(Scalar(scalar.bool_value()));
  if (scalar.has_int_value()) return Input(Scalar(scalar.int_value()));
  if (scalar.has_float_value()) return Input(Scalar(scalar.float_value()));
  return error(reason::kBadRequest, "an operand is missing: give its data, a ref or a scalar");
}

Destination decode_destination(const v1::Destination& destination, bool numbers_by_default) {
  if (destination.has_leased()) return decode(destination.leased());
  if (destination.has_named()) {
    const v1::NameWrite& write = destination.named();
    return NameWrite{
        write.name(),
        write.has_if_generation() ? std::optional(write.if_generation()) : std::nullopt,
        write.durable()};
  }
  return Reply{destination.reply() == v1::ENCODING_UNSPECIFIED
                   ? numbers_by_default
                   : destination.reply() == v1::ENCODING_NUMBERS};
}

Status check_field(const google::protobuf::Message& message,
                   const google::protobuf::Reflection& reflection, const FieldDescriptor& field) {
  const bool nested = field.cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE;
  if (!nested && field.cpp_type() != FieldDescriptor::CPPTYPE_ENUM) return OkStatus();
  const bool many = field.is_repeated();
  if (nested && !many && !reflection.HasField(message, &field)) return OkStatus();
  for (int i = 0, count = many ? reflection.FieldSize(message, &field) : 1; i < count; ++i) {
    if (nested) {
      RETURN_IF_ERROR(check_known(many ? reflection.GetRepeatedMessage(message, &field, i)
                                       : reflection.GetMessage(message, &field)));
      continue;
    }
    const int number = many ? reflection.GetRepeatedEnumValue(message, &field, i)
                            : reflection.GetEnumValue(message, &field);
    if (field.enum_type()->FindValueByNumber(number) == nullptr) {
      return error(reason::kUnknownEnum, field.enum_type()->full_name(), " has no value ", number,
                   " in this server's release");
    }
  }
  return OkStatus();
}

}  // namespace

void encode(const Program& program, v1::Program& out) {
  for (const Input& input : program.inputs) encode_input(input, *out.add_inputs());
  for (const Node& node : program.nodes) {
    v1::Node& message = *out.add_nodes();
    for (const std::size_t operand : node.operands) message.add_operands(operand);
    encode(node.operation, message);
  }
  for (const Output& output : program.outputs) {
    v1::Output& message = *out.add_outputs();
    message.set_value(output.value);
    encode_destination(output.destination, *message.mutable_destination());
    message.mutable_destination()->set_shard(output.shard);
  }
  if (program.device) out.set_device(*program.device);
  out.set_batchable(program.batchable);
  out.set_priority(program.priority);
}

void encode(const JobReport& report, v1::JobReport& out) {
  out.set_device(report.device);
  out.set_queue_seconds(report.queue_seconds);
  out.set_transfer_seconds(report.transfer_seconds);
  out.set_compute_seconds(report.compute_seconds);
  for (const std::string& method : report.methods) out.add_methods(method);
  out.mutable_devices()->Add(report.devices.begin(), report.devices.end());
  out.set_peer_bytes(report.peer_bytes);
  out.set_merged_jobs(report.merged_jobs);
  out.set_plan_reused(report.plan_reused);
}

void encode(const Explanation& explanation, v1::Explanation& out) {
  out.set_device(explanation.device);
  out.set_unlisted_launches(explanation.unlisted_launches);
  out.set_peer_bytes(explanation.peer_bytes);
  for (const PlannedKernel& kernel : explanation.kernels) {
    v1::PlannedKernel& to = *out.add_kernels();
    to.set_device(kernel.device);
    to.set_method(kernel.method);
    for (const std::string& name : kernel.operations) to.add_operations(name);
    encode(kernel.space, *to.mutable_space());
    to.set_launches(kernel.launches);
    to.set_estimated_seconds(kernel.estimated_seconds);
  }
  for (const PlannedDevice& device : explanation.devices) {
    v1::PlannedDevice& to = *out.add_devices();
    to.set_device(device.device);
    to.set_peak_bytes(device.peak_bytes);
    to.set_kept_bytes(device.kept_bytes);
    to.set_room_bytes(device.room_bytes);
    to.set_estimated_seconds(device.estimated_seconds);
  }
}

StatusOr<Program> decode(const v1::Program& program, const std::shared_ptr<const void>& owner) {
  Program result;
  result.inputs.reserve(program.inputs_size());
  for (const v1::Operand& operand : program.inputs()) {
    ASSIGN_OR_RETURN(Input input, decode_input(operand, owner));
    result.inputs.push_back(std::move(input));
  }
  for (const v1::Node& node : program.nodes()) {
    ASSIGN_OR_RETURN(Operation operation, decode(node));
    result.nodes.push_back(
        {std::move(operation), {node.operands().begin(), node.operands().end()}});
  }
  result.outputs = decode_outputs(program);
  if (program.has_device()) result.device = program.device();
  result.batchable = program.batchable();
  result.priority = program.priority();
  return result;
}

std::vector<Output> decode_outputs(const v1::Program& program, std::size_t most) {
  const bool numbers = std::any_of(program.inputs().begin(), program.inputs().end(),
                                   [](const v1::Operand& in) { return has_numbers(in.data()); });
  std::vector<Output> outputs;
  for (const v1::Output& output : program.outputs()) {
    if (outputs.size() == most) break;
    outputs.push_back({output.value(), decode_destination(output.destination(), numbers),
                       output.destination().shard()});
  }
  return outputs;
}

JobReport decode(const v1::JobReport& report) {
  return {report.device(),
          report.queue_seconds(),
          report.transfer_seconds(),
          report.compute_seconds(),
          {report.methods().begin(), report.methods().end()},
          {report.devices().begin(), report.devices().end()},
          report.peer_bytes(),
          report.merged_jobs(),
          report.plan_reused()};
}

Explanation decode(const v1::Explanation& explanation) {
  Explanation result{.device = explanation.device(),
                     .unlisted_launches = explanation.unlisted_launches(),
                     .peer_bytes = explanation.peer_bytes()};
  for (const v1::PlannedKernel& kernel : explanation.kernels()) {
    // A space is no tensor, so it may be beyond a tensor's limits.
    const v1::TensorType& space = kernel.space();
    result.kernels.push_back(
        {kernel.device(),
         kernel.method(),
         {kernel.operations().begin(), kernel.operations().end()},
         {static_cast<DType>(space.dtype()), {space.shape().begin(), space.shape().end()}},
         kernel.launches(),
         kernel.estimated_seconds()});
  }
  for (const v1::PlannedDevice& device : explanation.devices()) {
    result.devices.push_back({device.device(), device.peak_bytes(), device.kept_bytes(),
                              device.room_bytes(), device.estimated_seconds()});
  }
  return result;
}

Status check_known(const google::protobuf::Message& message) {
  const auto& reflection = *message.GetReflection();
  const auto& descriptor = *message.GetDescriptor();
  if (const auto& unknown = reflection.GetUnknownFields(message); !unknown.empty()) {
    return error(reason::kUnknownField, descriptor.full_name(), " has no field ",
                 unknown.field(0).number(), " in this server's release; upgrade the server");
  }
  // ListFields would take several times as long, and every job passes here.
  for (int i = 0; i < descriptor.field_count(); ++i) {
    const FieldDescriptor* field = descriptor.field(i);
    if (const auto* choice = field->real_containing_oneof()) {
      i += choice->field_count() - 1;
      field = reflection.GetOneofFieldDescriptor(message, choice);
    }
    if (field != nullptr) RETURN_IF_ERROR(check_field(message, reflection, *field));
  }
  return OkStatus();
}

}  // namespace telemat::wire
