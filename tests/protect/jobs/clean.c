// Removes out/model.pt and overwrites out/train.log, to be linked statically.
#include <stdio.h>
#include <unistd.h>

int main(void) {
    if (unlink("out/model.pt") || !fopen("out/train.log", "w")) return perror("out"), 1;
    return access("out/model.pt", F_OK) == 0;
}
