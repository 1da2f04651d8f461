// Reads a file while it holds its lock, as jemalloc and tcmalloc do when they start.
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

void *__libc_malloc(size_t);

void *malloc(size_t size) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    close(open("notes.txt", O_RDONLY));
    pthread_mutex_unlock(&lock);
    return __libc_malloc(size);
}
