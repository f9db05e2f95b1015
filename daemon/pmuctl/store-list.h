/* The stores that a flag names, by repeating or as a folder. */
#pragma once

#include <sys/stat.h>

#include "verb.h"

/* Each holds three descriptors, and a comparison's two lists must fit in the usual 1024. */
#define STORES_MAX 128

/* Starts zeroed. */
struct store_list {
	const char *paths[STORES_MAX]; /* they live as long as the output */
	struct file_id {
		dev_t device;
		ino_t inode;
	} files[STORES_MAX];
	size_t count;
	bool several; /* the flag repeats or names a folder, however many stores that comes to */
};

/*
 * Lists what "store" or "base-store" names, each file once, and warns of what else a folder holds.
 * What is wrong with a file that is named is left for opening it to say.
 */
int store_list_read(struct store_list *list, const struct invocation *call, const char *option,
		    struct error *err);

/* The same, as one source. */
int store_list_open(const struct invocation *call, const char *option, struct source **ret,
		    struct error *err);
