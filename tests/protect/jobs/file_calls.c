// Makes the file calls in a list, and prints what each gave. Usage: file_calls LIST
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static char top[PATH_MAX];
static int top_folder;

static void look(int parent, const char *name, int depth) {
    struct stat status;
    char target[PATH_MAX] = "";
    unsigned sum = 0;
    if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW)) return (void)printf("lost %s\n", name);
    int opened = openat(parent, name, O_RDONLY | O_NOFOLLOW);
    readlinkat(parent, name, target, sizeof target - 1);
    if (S_ISREG(status.st_mode) && opened >= 0 && status.st_size) {
        unsigned char *bytes = mmap(0, status.st_size, PROT_READ, MAP_SHARED, opened, 0);
        for (off_t at = 0; at < status.st_size; at++) sum = sum * 31 + bytes[at];
        munmap(bytes, status.st_size);
    }
    long size = S_ISREG(status.st_mode) ? status.st_size : 0;
    printf("%d %s %o %ld %u %s\n", depth, name, status.st_mode, size, sum, target);
    struct dirent **entries;
    int count = S_ISDIR(status.st_mode) ? scandirat(opened, ".", &entries, 0, alphasort) : 0;
    for (int at = 0; at < count; at++)
        if (entries[at]->d_name[0] != '.') look(opened, entries[at]->d_name, depth + 1);
    close(opened);
}

static int put(const char *path, const char *mode, const char *text) {
    FILE *file = fopen(path, mode);
    return file ? fputs(text, file), fclose(file) : -1;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    return remove(path), 0;
}

static int make(const char *call, char *a, char *b) {
    char path[PATH_MAX];
    glob_t matches;
#define IS(name) if (!strcmp(call, name))
    IS("start") return chdir(top) || chdir(a);
    IS("look") return look(top_folder, a, 0), 0;
    IS("write") return put(a, "w", b);
    IS("append") return put(a, "a", b);
    IS("update") return put(a, "r+", b);
    IS("create") return put(a, "wx", b);
    IS("truncate") return truncate(a, 3);
    IS("mkdir") return mkdir(a, 0777);
    IS("rmdir") return rmdir(a);
    IS("unlink") return unlink(a);
    IS("rename") return rename(a, b);
    IS("raw_rename") return syscall(SYS_renameat2, AT_FDCWD, a, AT_FDCWD, b, RENAME_NOREPLACE);
    IS("exchange") return renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_EXCHANGE);
    IS("link") return link(a, b);
    IS("symlink") return symlink(a, b);
    IS("chmod") return chmod(a, strtol(b, 0, 8));
    IS("enter") return chdir(a) || !getcwd(path, sizeof path) || puts(path + strlen(top)) < 0;
    IS("resolve") return !realpath(a, path) || puts(path + strlen(top)) < 0;
    IS("remove_all") return nftw(a, remove_one, 16, FTW_DEPTH | FTW_PHYS) ? errno = 0, -1 : 0;
    IS("glob") {
        if (glob(strcat(a, "/*"), 0, 0, &matches)) return errno = 0, -1;
        for (size_t at = 0; at < matches.gl_pathc; at++) puts(matches.gl_pathv[at]);
        return 0;
    }
    abort();
}

int main(int count, char **words) {
    char call[64], a[PATH_MAX], b[PATH_MAX];
    top_folder = open(".", O_RDONLY);
    if (!getcwd(top, sizeof top) || !freopen(words[1], "r", stdin)) return 1;
    while (scanf("%63s %2000s %2000s", call, a, b) == 3) {
        printf("%s %s %s\n", call, a, b);
        if (make(call, a, b)) printf("error %d\n", errno);
        fflush(stdout);
    }
}
