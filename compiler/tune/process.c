#include "compiler/tune/process.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

// A worker reads and writes each message in one go, so a longer pause within one means that it is stuck.
enum { STALL_SECONDS = 10 };

static int spawn(const char *const *command, int socket, pid_t *out_id) {
  posix_spawn_file_actions_t files;
  posix_spawnattr_t attributes;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket, STDIN_FILENO);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  int error = posix_spawnp(out_id, command[0], &files, &attributes, (char *const *)command, environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

hd_process hd_process_start(hd_context *cx, const char *const *command) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
    hd_raise(cx, HD_IO, "cannot make a socket for a worker: %s", strerror(errno));
  struct timeval stall = {.tv_sec = STALL_SECONDS};
  setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &stall, sizeof stall);
  setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &stall, sizeof stall);
  hd_process process = {.socket = ends[0]};
  int error = spawn(command, ends[1], &process.id);
  close(ends[1]);
  if (!error) return process;
  close(ends[0]);
  hd_raise(cx, HD_UNAVAILABLE, "cannot start the worker '%s': %s", command[0], strerror(error));
}

int hd_process_end(hd_process *process) {
  if (!process->id) return 0;
  int status = 0;
  kill(-process->id, SIGKILL);
  while (waitpid(process->id, &status, 0) < 0 && errno == EINTR) continue;
  close(process->socket);
  *process = (hd_process){0};
  return WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL ? WTERMSIG(status) : 0;
}
