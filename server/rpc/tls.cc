// gRPC's C++ credentials change certificates only by polling files, so this uses its C interface.
#include "server/rpc/tls.h"

#include <grpc/grpc.h>
#include <grpc/grpc_security.h>

#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif

#include <mutex>
#include <tuple>
#include <type_traits>

namespace telemat::rpc {
namespace {

/// A template only because the base's constructor differs among gRPC's releases.
template <class Base>
class RenewingCredentials final : public Base {
 public:
  explicit RenewingCredentials(const Access& access)
    requires std::is_abstract_v<Base>
      : access_(access) {}
  explicit RenewingCredentials(const Access& access) : Base(nullptr), access_(access) {}

  void SetAuthMetadataProcessor(
      const std::shared_ptr<grpc::AuthMetadataProcessor>& /*processor*/) override {}

 private:
  int AddPortToServer(const std::string& address, grpc_server* server) override {
    // A certificate is optional, since a token does as well and health needs neither.
    const auto request = access_.rules()->trusts_certificates()
                             ? GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY
                             : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE;
    grpc_server_credentials* const credentials = grpc_ssl_server_credentials_create_with_options(
        grpc_ssl_server_credentials_create_options_using_config_fetcher(request, fetch, this));
    const int port = grpc_server_add_http2_port(server, address.c_str(), credentials);
    grpc_server_credentials_release(credentials);
    return port;
  }

  static grpc_ssl_certificate_config_reload_status fetch(
      void* object, grpc_ssl_server_certificate_config** config) {
    auto& self = *static_cast<RenewingCredentials*>(object);
    const std::scoped_lock lock(self.mutex_);
    const std::shared_ptr<const Certificates> now = self.access_.rules()->certificates;
    const std::shared_ptr<const Certificates> before = std::exchange(self.given_, now);
    if (before && std::tie(before->chain, before->key, before->client_ca) ==
                      std::tie(now->chain, now->key, now->client_ca)) {
      return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_UNCHANGED;
    }
    const grpc_ssl_pem_key_cert_pair pair{now->key.c_str(), now->chain.c_str()};
    // gRPC 1.51 aborts without roots, even where no client is asked for a certificate.
    const std::string& roots = now->client_ca ? *now->client_ca : now->chain;
    *config = grpc_ssl_server_certificate_config_create(roots.c_str(), &pair, 1);
    return GRPC_SSL_CERTIFICATE_CONFIG_RELOAD_NEW;
  }

  const Access& access_;
  std::mutex mutex_;
  std::shared_ptr<const Certificates> given_;
};

}  // namespace

std::shared_ptr<grpc::ServerCredentials> port_credentials(const Access& access) {
  if (access.rules()->certificates == nullptr) return grpc::InsecureServerCredentials();
  return std::make_shared<RenewingCredentials<grpc::ServerCredentials>>(access);
}

}  // namespace telemat::rpc
