/*
 * Preloaded into a contender, this makes its disk slow: each sync, and each write through a synchronous descriptor,
 * takes 2 ms longer. A tracer cannot tell those writes from others, and LMDB writes its meta page that way.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#define DELAY_US 2000
#define IS_SYNCHRONOUS (fcntl(fd, F_GETFL) & O_DSYNC)

#define SLOW(type, name, parameters, arguments, isSlow) \
  type name parameters { \
    static type (*real) parameters; \
    if (!real) real = dlsym(RTLD_NEXT, #name); \
    type result = real arguments; \
    int error = errno; \
    if (isSlow) usleep(DELAY_US); \
    errno = error; \
    return result; \
  }

SLOW(int, fsync, (int fd), (fd), 1)
SLOW(int, fdatasync, (int fd), (fd), 1)
SLOW(int, msync, (void *start, size_t size, int flags), (start, size, flags), flags & MS_SYNC)
SLOW(ssize_t, pwrite, (int fd, const void *bytes, size_t size, off_t at), (fd, bytes, size, at), IS_SYNCHRONOUS)
SLOW(ssize_t, pwrite64, (int fd, const void *bytes, size_t size, off64_t at), (fd, bytes, size, at), IS_SYNCHRONOUS)
SLOW(ssize_t, pwritev, (int fd, const struct iovec *parts, int count, off_t at), (fd, parts, count, at), IS_SYNCHRONOUS)
SLOW(ssize_t, pwritev64, (int fd, const struct iovec *parts, int count, off64_t at), (fd, parts, count, at), IS_SYNCHRONOUS)
