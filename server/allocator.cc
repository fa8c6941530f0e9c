// Gives `new` and `delete` to mimalloc. A small job's memory is taken on one thread and freed on
// another, which glibc does slowly.
#include <mimalloc-new-delete.h>
