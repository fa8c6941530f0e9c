#include "client/src/credentials.h"

#include <grpcpp/security/credentials.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "wire/tuning.h"

namespace telemat::detail {
namespace {

/// A server takes 8 KiB of headers.
constexpr std::size_t kLongestToken = 4096;
constexpr std::size_t kLargestPemBytes = std::size_t{4} << 20;

using OwnedBio = std::unique_ptr<BIO, decltype(&BIO_free)>;
using OwnedCertificate = std::unique_ptr<X509, decltype(&X509_free)>;
using OwnedKey = std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)>;

template <class... Parts>
Status bad_pem_file(const char* what, const std::string& path, const Parts&... fault) {
  ERR_clear_error();
  return error(reason::kBadValue, "cannot use ", quote(path), " as the TLS ", what, ": ", fault...);
}

StatusOr<std::string> read_pem_file(const char* what, const std::string& path) {
  std::FILE* const file = std::fopen(path.c_str(), "rbe");
  if (file == nullptr) return bad_pem_file(what, path, std::generic_category().message(errno));
  std::string text(kLargestPemBytes + 1, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), file));
  const int failure = std::ferror(file) != 0 ? errno : 0;
  std::fclose(file);
  if (failure != 0) return bad_pem_file(what, path, std::generic_category().message(failure));
  if (text.size() > kLargestPemBytes) {
    return bad_pem_file(what, path, "it has over ", format_bytes(kLargestPemBytes));
  }
  return text;
}

OwnedBio reader_of(const std::string& text) {
  return {BIO_new_mem_buf(text.data(), static_cast<int>(text.size())), &BIO_free};
}

/// OpenSSL would otherwise ask on the terminal.
int no_passphrase(char* /*out*/, int /*size*/, int /*writing*/, void* /*user*/) { return -1; }

StatusOr<OwnedCertificate> first_certificate(const char* what, const std::string& path,
                                             const std::string& text) {
  OwnedCertificate first(PEM_read_bio_X509(reader_of(text).get(), nullptr, no_passphrase, nullptr),
                         &X509_free);
  if (first == nullptr) return bad_pem_file(what, path, "it holds no certificate in PEM form");
  return first;
}

Status load_identity(const TlsOptions& tls, grpc::SslCredentialsOptions& out) {
  if (tls.cert_file.empty() || tls.key_file.empty()) {
    return error(reason::kBadValue, "a TLS certificate and its key must be given together");
  }
  ASSIGN_OR_RETURN(out.pem_cert_chain, read_pem_file("certificate", tls.cert_file));
  ASSIGN_OR_RETURN(out.pem_private_key, read_pem_file("key", tls.key_file));
  ASSIGN_OR_RETURN(const OwnedCertificate certificate,
                   first_certificate("certificate", tls.cert_file, out.pem_cert_chain));
  const OwnedKey key(PEM_read_bio_PrivateKey(reader_of(out.pem_private_key).get(), nullptr,
                                             no_passphrase, nullptr),
                     &EVP_PKEY_free);
  if (key == nullptr) {
    return bad_pem_file("key", tls.key_file, "it holds no unencrypted private key in PEM form");
  }
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    return bad_pem_file("key", tls.key_file, "it does not belong to ", quote(tls.cert_file));
  }
  return OkStatus();
}

}  // namespace

StatusOr<std::string> authorization_for(const std::string& token) {
  if (token.empty()) return std::string();
  if (token.size() > kLongestToken) {
    return error(reason::kBadValue, "the token is longer than ", kLongestToken, " characters");
  }
  const auto odd = std::ranges::find_if(token, [](char each) { return each < '!' || each > '~'; });
  if (odd != token.end()) {
    return error(reason::kBadValue, "character ", odd - token.begin() + 1, " of the token cannot ",
                 "go in a header; a token is visible ASCII, with no space or line break");
  }
  return "Bearer " + token;
}

StatusOr<std::shared_ptr<grpc::ChannelCredentials>> load_credentials(
    const std::optional<TlsOptions>& tls) {
  if (!tls) return grpc::InsecureChannelCredentials();
  wire::keep_openssl_past_exit();
  grpc::SslCredentialsOptions pem;
  if (!tls->ca_file.empty()) {
    ASSIGN_OR_RETURN(pem.pem_root_certs, read_pem_file("authority", tls->ca_file));
    RETURN_IF_ERROR(first_certificate("authority", tls->ca_file, pem.pem_root_certs).status());
  }
  if (!tls->cert_file.empty() || !tls->key_file.empty()) RETURN_IF_ERROR(load_identity(*tls, pem));
  return grpc::SslCredentials(pem);
}

}  // namespace telemat::detail
