#include "server/engine/access.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"

namespace telemat {
namespace {

Caller caller_named(const AccessRules& rules, const Tenant& tenant) {
  if (!rules.roster) return {tenant};
  const auto found = rules.roster->tenants.find(tenant);
  return {tenant, found != rules.roster->tenants.end() && found->second.admin};
}

StatusOr<Caller> holder_of_token(const AccessRules& rules, const TokenDigest& digest) {
  // Were it ignored, callers who believe themselves apart would overwrite each other's names.
  if (!rules.roster) {
    return error(reason::kBadCredentials, "this server takes no tokens, since it was started ",
                 "without --tokens; call it without one");
  }
  const auto found = rules.roster->tokens.find(digest);
  if (found == rules.roster->tokens.end()) {
    return error(reason::kBadCredentials, "the token is unknown or revoked; a new one works only ",
                 "once the server has been sent SIGHUP");
  }
  return caller_named(rules, found->second.tenant);
}

Status nothing_shown(const AccessRules& rules) {
  const char* token = rules.roster ? "a token (authorization: Bearer TOKEN)" : "";
  const char* certificate = rules.trusts_certificates() ? "a client certificate" : "";
  return error(reason::kNoCredentials, "this server needs ", token,
               rules.roster && rules.trusts_certificates() ? " or " : "", certificate);
}

}  // namespace

void Access::set(AccessRules rules) {
  const std::scoped_lock one_at_a_time(watchers_mutex_);
  {
    // The terms come first, so that a new tenant never runs without its quotas.
    const Loop::Turn turn(state_.loop);
    state_.terms = rules.roster ? rules.roster->tenants : TenantTerms{};
    state_.scheduler->set_terms(state_.terms);
  }
  {
    const std::scoped_lock lock(rules_mutex_);
    rules_ = std::make_shared<AccessRules>(std::move(rules));
    ++revision_;
  }
  for (const auto& changed : watchers_) changed();
}

std::shared_ptr<const AccessRules> Access::rules() const {
  const std::scoped_lock lock(rules_mutex_);
  return rules_;
}

StatusOr<Caller> Access::identify(const Credentials& shown) const {
  const std::scoped_lock lock(rules_mutex_);
  const AccessRules& rules = *rules_;
  if (shown.token) return holder_of_token(rules, *shown.token);
  if (shown.subject) {
    if (const Status named = check_tenant_name(*shown.subject); !named.ok()) {
      return error(reason::kBadCredentials, "the client certificate's common name ",
                   named.message());
    }
    return caller_named(rules, *shown.subject);
  }
  if (!rules.tells_callers_apart()) return Caller{.admin = true};
  if (rules.allow_anonymous) return Caller{};
  return nothing_shown(rules);
}

Access::Watch Access::watch(std::function<void()> changed) {
  const std::scoped_lock lock(watchers_mutex_);
  const auto entry = watchers_.insert(watchers_.end(), std::move(changed));
  return {&*entry, [this, entry](void*) {
            const std::scoped_lock again(watchers_mutex_);
            watchers_.erase(entry);
          }};
}

StatusOr<TokenDigest> token_in_header(std::string_view value, bool or_basic) {
  const absl::string_view header(value.data(), value.size());
  const std::size_t space = std::min(header.find(' '), header.size());
  const absl::string_view scheme = header.substr(0, space);
  const absl::string_view rest = absl::StripAsciiWhitespace(header.substr(space));
  if (absl::EqualsIgnoreCase(scheme, "bearer") && !rest.empty()) {
    return digest_of_token({rest.data(), rest.size()});
  }
  std::string pair;
  if (or_basic && absl::EqualsIgnoreCase(scheme, "basic") && absl::Base64Unescape(rest, &pair)) {
    if (const std::size_t colon = pair.find(':'); colon != std::string::npos) {
      return digest_of_token(std::string_view(pair).substr(colon + 1));
    }
  }
  return error(reason::kBadCredentials, "the authorization header must be \"Bearer TOKEN\"",
               or_basic ? ", or Basic with the token as the password" : "");
}

}  // namespace telemat
