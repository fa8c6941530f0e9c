#include "server/setup/security.h"

#include <spdlog/spdlog.h>

namespace telemat {
namespace {

StatusOr<Roster> load_tokens(const std::filesystem::path& file) {
  StatusOr<Roster> roster = read_roster(file);
  if (!roster.ok()) return in_context("--tokens", roster.status());
  using std::filesystem::perms;
  std::error_code ignored;
  if ((std::filesystem::status(file, ignored).permissions() & perms::others_write) != perms::none) {
    spdlog::warn("any user can write {}, and so give themselves a token", quote(file.string()));
  }
  spdlog::info("read {} tokens of {} tenants", roster->tokens.size(), roster->tenants.size());
  return roster;
}

StatusOr<std::string> read_pem_file(const char* flag, const std::filesystem::path& file) {
  StatusOr<std::string> text = read_settings_file(file);
  return text.ok() ? text : in_context(flag, text.status());
}

StatusOr<std::shared_ptr<const Certificates>> load_certificates(const SecurityFlags& flags) {
  Certificates loaded;
  ASSIGN_OR_RETURN(loaded.chain, read_pem_file("--tls-cert", *flags.tls_cert));
  ASSIGN_OR_RETURN(loaded.key, read_pem_file("--tls-key", *flags.tls_key));
  if (flags.tls_client_ca) {
    ASSIGN_OR_RETURN(loaded.client_ca, read_pem_file("--tls-client-ca", *flags.tls_client_ca));
  }
  RETURN_IF_ERROR(loaded.check());
  spdlog::info("read the certificates for {}", loaded.client_ca ? "mutual TLS" : "TLS");
  return std::make_shared<const Certificates>(std::move(loaded));
}

}  // namespace

StatusOr<AccessRules> load_security(const SecurityFlags& flags) {
  if (flags.tls_cert.has_value() != flags.tls_key.has_value()) {
    return error(reason::kBadValue, "--tls-cert and --tls-key go together; give both or neither");
  }
  if (flags.tls_client_ca && !flags.tls_cert) {
    return error(reason::kBadValue, "--tls-client-ca needs --tls-cert and --tls-key");
  }
  AccessRules rules{.allow_anonymous = flags.allow_anonymous};
  if (flags.tokens) {
    ASSIGN_OR_RETURN(rules.roster, load_tokens(*flags.tokens));
  }
  if (flags.tls_cert) {
    ASSIGN_OR_RETURN(rules.certificates, load_certificates(flags));
  }
  return rules;
}

Status check_exposure(const SecurityFlags& flags, const Address& address) {
  ASSIGN_OR_RETURN(const bool loopback, address.is_loopback());
  if (loopback) return OkStatus();
  if (!flags.tells_callers_apart() && !flags.allow_anonymous) {
    return error(reason::kBadValue, "cannot listen on ", address.to_string(),
                 ": anyone who can reach it could use the devices and read the tensors; pass ",
                 "--tokens or --tls-client-ca, or --allow-anonymous if the network is trusted");
  }
  if (flags.tokens && !flags.tls_cert) {
    spdlog::warn("tokens will cross the network to {} in the clear; pass --tls-cert and --tls-key",
                 address.to_string());
  }
  return OkStatus();
}

void reload_security(const SecurityFlags& flags, Access& access) {
  AccessRules rules = *access.rules();
  bool whole = true;
  const auto replace = [&](const char* what, auto& old, auto fresh) {
    if (fresh.ok()) {
      old = *std::move(fresh);
    } else {
      spdlog::error("keeping the old {}: {}", what, std::string(fresh.status().message()));
      whole = false;
    }
  };
  if (flags.tokens) replace("tokens", rules.roster, load_tokens(*flags.tokens));
  if (flags.tls_cert) replace("certificates", rules.certificates, load_certificates(flags));
  access.set(std::move(rules));
  if (whole) {
    spdlog::info("reloaded");
  } else {
    spdlog::error("cannot reload everything; mend the files and send SIGHUP again");
  }
}

}  // namespace telemat
