#include "wire/status.h"

#include "core/status_fields.h"

#define TELEMAT_ENCODE(field) to.set_##field(from.field);
#define TELEMAT_ENCODE_READING(field) \
  if (from.field) to.set_##field(*from.field);
#define TELEMAT_DECODE(field) to.field = from.field();
#define TELEMAT_DECODE_READING(field) \
  if (from.has_##field()) to.field = from.field();

namespace telemat::wire {
namespace {

void encode_device(const DeviceStatus& from, v1::DeviceStatus& to){
    TELEMAT_DEVICE_FIELDS(TELEMAT_ENCODE) TELEMAT_DEVICE_READINGS(TELEMAT_ENCODE_READING)}

DeviceStatus decode_device(const v1::DeviceStatus& from) {
  DeviceStatus to;
  TELEMAT_DEVICE_FIELDS(TELEMAT_DECODE)
  TELEMAT_DEVICE_READINGS(TELEMAT_DECODE_READING)
  return to;
}

void encode_link(const PeerLink& from, v1::PeerLink& to){TELEMAT_LINK_FIELDS(TELEMAT_ENCODE)}

PeerLink decode_link(const v1::PeerLink& from) {
  PeerLink to;
  TELEMAT_LINK_FIELDS(TELEMAT_DECODE)
  return to;
}

void encode_tenant(const TenantStatus& from, v1::TenantStatus& to){
    TELEMAT_TENANT_FIELDS(TELEMAT_ENCODE) TELEMAT_TENANT_QUOTAS(TELEMAT_ENCODE_READING)}

TenantStatus decode_tenant(const v1::TenantStatus& from) {
  TenantStatus to;
  TELEMAT_TENANT_FIELDS(TELEMAT_DECODE)
  TELEMAT_TENANT_QUOTAS(TELEMAT_DECODE_READING)
  return to;
}

void encode_recent(const RecentJob& from, v1::RecentJob& to) {
  TELEMAT_RECENT_JOB_FIELDS(TELEMAT_ENCODE)
  TELEMAT_ENCODE_READING(device)
  to.set_state(static_cast<v1::JobState>(from.state));
}

RecentJob decode_recent(const v1::RecentJob& from) {
  RecentJob to;
  TELEMAT_RECENT_JOB_FIELDS(TELEMAT_DECODE)
  TELEMAT_DECODE_READING(device)
  to.state = static_cast<JobState>(from.state());
  return to;
}

}  // namespace

void encode(const ServerStatus& from, v1::ServerStatus& to) {
  TELEMAT_SERVER_FIELDS(TELEMAT_ENCODE)
  for (const DeviceStatus& device : from.devices) encode_device(device, *to.add_devices());
  for (const PeerLink& link : from.links) encode_link(link, *to.add_links());
  for (const TenantStatus& tenant : from.tenants) encode_tenant(tenant, *to.add_tenants());
  for (const std::string& file : from.damaged_files) to.add_damaged_files(file);
  for (const RecentJob& job : from.recent_jobs) encode_recent(job, *to.add_recent_jobs());
  to.mutable_limits()->insert(from.limits.begin(), from.limits.end());
  for (const std::string& name : from.operations) to.add_operations(name);
}

ServerStatus decode(const v1::ServerStatus& from, const std::string& instance) {
  ServerStatus to;
  to.instance = instance;
  TELEMAT_SERVER_FIELDS(TELEMAT_DECODE)
  for (const v1::DeviceStatus& device : from.devices()) to.devices.push_back(decode_device(device));
  for (const v1::PeerLink& link : from.links()) to.links.push_back(decode_link(link));
  for (const v1::TenantStatus& tenant : from.tenants()) to.tenants.push_back(decode_tenant(tenant));
  to.damaged_files.assign(from.damaged_files().begin(), from.damaged_files().end());
  for (const v1::RecentJob& job : from.recent_jobs()) to.recent_jobs.push_back(decode_recent(job));
  for (const auto& limit : from.limits()) to.limits.emplace(limit.first, limit.second);
  to.operations.assign(from.operations().begin(), from.operations().end());
  return to;
}

}  // namespace telemat::wire
