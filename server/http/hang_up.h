#pragma once

namespace telemat::http {

/// Shuts down every TCP socket of this process whose own port is `port`, which wakes the threads
/// that wait on them. The HTTP library does not show its sockets.
void hang_up_on(int port);

}  // namespace telemat::http
