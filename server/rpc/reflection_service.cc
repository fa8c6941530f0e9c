// The standard reflection service. gRPC's own runs on threads of its own, where no caller is
// identified and no limit applies.
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include <algorithm>
#include <array>
#include <set>

#include "grpc/reflection/v1/reflection.pb.h"
#include "server/rpc/call.h"

namespace telemat::rpc {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
using ReflectionRequest = grpc::reflection::v1::ServerReflectionRequest;
using ReflectionResponse = grpc::reflection::v1::ServerReflectionResponse;

/// An answer repeats its request, and needs no more than a name.
constexpr std::size_t kLargestReflectionRequest = 4096;

void reflect_nothing(ReflectionResponse& response, grpc::StatusCode code, const char* message) {
  response.mutable_error_response()->set_error_code(code);
  response.mutable_error_response()->set_error_message(message);
}

void reflect_file(const FileDescriptor* first, ReflectionResponse& response) {
  if (first == nullptr) return reflect_nothing(response, grpc::NOT_FOUND, "no file has that");
  std::vector<const FileDescriptor*> files{first};
  for (std::size_t next = 0; next < files.size(); ++next) {
    const FileDescriptor& file = *files[next];
    google::protobuf::FileDescriptorProto proto;
    file.CopyTo(&proto);
    file.CopyJsonNameTo(&proto);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        proto.SerializeAsString());
    for (int i = 0; i < file.dependency_count(); ++i) {
      if (std::ranges::count(files, file.dependency(i)) == 0) files.push_back(file.dependency(i));
    }
  }
}

void reflect_services(const DescriptorPool& pool, ReflectionResponse& response) {
  std::set<std::string> names;
  for (const Method& method : all_methods()) names.emplace(method.service());
  for (const std::string& name : names) {
    if (pool.FindServiceByName(name) == nullptr) continue;
    response.mutable_list_services_response()->add_service()->set_name(name);
  }
}

void reflect(const ReflectionRequest& request, ReflectionResponse& response) {
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  switch (request.message_request_case()) {
    case ReflectionRequest::kListServices:
      return reflect_services(pool, response);
    case ReflectionRequest::kFileByFilename:
      return reflect_file(pool.FindFileByName(request.file_by_filename()), response);
    case ReflectionRequest::kFileContainingSymbol:
      return reflect_file(pool.FindFileContainingSymbol(request.file_containing_symbol()),
                          response);
    case ReflectionRequest::kFileContainingExtension:  // The protocol has no extensions.
      return reflect_file(nullptr, response);
    case ReflectionRequest::kAllExtensionNumbersOfType: {
      const std::string& type = request.all_extension_numbers_of_type();
      if (pool.FindMessageTypeByName(type) == nullptr) return reflect_file(nullptr, response);
      return response.mutable_all_extension_numbers_response()->set_base_type_name(type);
    }
    default:
      return reflect_nothing(response, grpc::UNIMPLEMENTED, "the request is of an unknown kind");
  }
}

Task serve_reflection(Call& call) {
  // A tool keeps its stream open between questions, which must not hold up a stop.
  call.on_drain([&call] { call.cancel(error(reason::kStopping, "the server is stopping")); });
  while (true) {
    grpc::ByteBuffer question;
    const bool arrived = co_await call.read_whenever(question);
    if (!arrived) co_return OkStatus();
    if (question.Length() > kLargestReflectionRequest) {
      co_return error(reason::kBadRequest, "a request for reflection may have at most ",
                      kLargestReflectionRequest, " bytes");
    }
    ReflectionRequest request;
    CO_RETURN_IF_ERROR(wire::parse(question, request));
    ReflectionResponse response;
    reflect(request, response);
    const grpc::ByteBuffer answer = wire::serialize(response);
    const bool open = co_await call.write(answer);
    call.await_engine();
    if (!open) co_return error(reason::kCallCancelled, "the caller went away");
  }
}

}  // namespace

std::span<const Method> reflection_methods() {
  static constexpr auto kMethods = std::to_array<Method>({
      {.path = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
       .handler = serve_reflection,
       .is_pipeline = true},
      {.path = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
       .handler = serve_reflection,
       .is_pipeline = true},
  });
  return kMethods;
}

}  // namespace telemat::rpc
