/* Tables kept on disk between runs, a file for each binary. Private to this folder. */
#pragma once

#include "binary/locate.h"
#include "binary/tables.h"

/* Several threads and processes may use one folder at once. */
struct cache {
	int directory; /* -1 for no cache, in which case nothing is found or stored */
	uint64_t size_limit;
	_Atomic int64_t allowance; /* bytes that may be stored before the folder is listed again */
};

/* Makes the folder if it is absent, and refuses one that somebody else can write to. */
int cache_open(const char *path, uint64_t size_limit, struct cache *ret, struct error *err);

bool cache_find(const struct cache *cache, const struct file_identity *file, struct tables *ret);

/* Stores the tables if it can, and then maps them from the disk, where they can be paged out. */
void cache_store(struct cache *cache, const struct file_identity *file, struct tables *tables);
