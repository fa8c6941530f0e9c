#include "server/engine/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <memory>
#include <vector>

namespace telemat {
namespace {

template <auto kFree>
struct OpenSslFree {
  void operator()(auto* object) const { kFree(object); }
};

template <class T, auto kFree>
using OpenSslOwner = std::unique_ptr<T, OpenSslFree<kFree>>;

using X509List = std::vector<OpenSslOwner<X509, X509_free>>;

/// OpenSSL would otherwise ask at the terminal.
int no_passphrase(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

OpenSslOwner<BIO, BIO_free> pem_reader(const std::string& text) {
  return OpenSslOwner<BIO, BIO_free>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

std::string openssl_reason() {
  const char* text = ERR_reason_error_string(ERR_peek_last_error());
  ERR_clear_error();
  return text == nullptr ? "no reason given" : text;
}

StatusOr<X509List> read_pem_certificates(const std::string& text, const char* flag) {
  const auto reader = pem_reader(text);
  X509List list;
  while (X509* next = PEM_read_bio_X509(reader.get(), nullptr, no_passphrase, nullptr)) {
    list.emplace_back(next);
  }
  const bool at_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
  const std::string why = openssl_reason();
  if (!at_end) return error(reason::kBadValue, flag, " has a damaged certificate: ", why);
  if (list.empty()) return error(reason::kBadValue, flag, " has no certificate in PEM form");
  return list;
}

Status ask_for_certificate(SSL& connection, const std::string& client_ca) {
  ASSIGN_OR_RETURN(const X509List roots, read_pem_certificates(client_ca, "--tls-client-ca"));
  const OpenSslOwner<X509_STORE, X509_STORE_free> store(X509_STORE_new());
  bool added = store != nullptr;
  for (const auto& root : roots) {
    added = added && X509_STORE_add_cert(store.get(), root.get()) == 1 &&
            SSL_add_client_CA(&connection, root.get()) == 1;
  }
  if (!added || SSL_set1_verify_cert_store(&connection, store.get()) != 1) {
    return error(reason::kBadValue, "--tls-client-ca cannot be used: ", openssl_reason());
  }
  SSL_set_verify(&connection, SSL_VERIFY_PEER, nullptr);
  return OkStatus();
}

}  // namespace

Status Certificates::check() const {
  const OpenSslOwner<SSL_CTX, SSL_CTX_free> context(SSL_CTX_new(TLS_server_method()));
  const OpenSslOwner<SSL, SSL_free> connection(SSL_new(context.get()));
  if (!connection) return error(reason::kInternalError, "OpenSSL failed: ", openssl_reason());
  return present_on(*connection);
}

Status Certificates::present_on(SSL& connection) const {
  ASSIGN_OR_RETURN(const X509List list, read_pem_certificates(chain, "--tls-cert"));
  const OpenSslOwner<EVP_PKEY, EVP_PKEY_free> secret(
      PEM_read_bio_PrivateKey(pem_reader(key).get(), nullptr, no_passphrase, nullptr));
  const bool matches = secret && X509_check_private_key(list[0].get(), secret.get()) == 1;
  ERR_clear_error();
  if (!secret) {
    return error(reason::kBadValue, "--tls-key has no private key in PEM form, or one that needs ",
                 "a passphrase");
  }
  if (!matches) {
    return error(reason::kBadValue, "--tls-key does not match the first certificate in --tls-cert");
  }
  bool used = SSL_use_certificate(&connection, list[0].get()) == 1 &&
              SSL_use_PrivateKey(&connection, secret.get()) == 1;
  for (std::size_t i = 1; i < list.size(); ++i) {
    used = used && SSL_add1_chain_cert(&connection, list[i].get()) == 1;
  }
  if (!used) return error(reason::kBadValue, "--tls-cert cannot be used: ", openssl_reason());
  return client_ca ? ask_for_certificate(connection, *client_ca) : OkStatus();
}

}  // namespace telemat
