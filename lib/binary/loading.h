/*
 * The inside of the loader. Private to this folder.
 *
 * A request goes from an opener thread, which finds its file, to the list of answers. If nobody
 * has read that file yet, it waits on the way for a parser thread, which runs the helper. One
 * parser takes only small files: on a busy machine a large one needs seconds, and the samples of a
 * new program cannot wait behind several.
 *
 * Only openers touch a file system that may hang. A watchdog answers for one that is stuck and
 * starts another. Openers are never joined: whoever leaves last frees the loader. One lock guards
 * everything, and is never held across a call that can wait.
 */
#pragma once

#include <pthread.h>

#include "base/hashmap.h"
#include "binary/cache.h"
#include "binary/job.h"

#define BINARIES_MAX 16384
#define PARSERS 3
#define OPENERS_READY 2
#define OPENERS_MAX 32

struct known_key {
	uint64_t path_hash;
	struct file_identity identity;
};

struct parse {
	TAILQ_ENTRY(parse) link;
	struct known_key key;
	struct located file;
	struct jobs waiting; /* never empty */
};

/* A file that has been read, in vain or not, or that `parse` is about to read. */
struct known {
	struct known_key key;
	struct binary *binary;
	struct parse *parse;
	uint64_t used;
};

struct opener {
	struct loader *loader; /* NULL if the slot is free */
	struct job *job;       /* NULL if it is idle or stuck */
	uint64_t since;
	uint32_t major, minor;
	bool is_stuck;
};

struct loader {
	pthread_mutex_t lock;
	pthread_cond_t wake_opener, wake_parser, answered;
	unsigned references; /* the caller's and one for each opener */
	bool is_stopping;
	bool is_watched; /* watchdog_fd is set to fire */
	bool is_signalled;
	int answer_fd;
	int stop_fd;
	int watchdog_fd;

	struct cache cache;
	char *debug_home;
	uint64_t timeout_nsec;

	struct jobs to_open, answers;
	TAILQ_HEAD(, parse) to_parse;
	size_t n_requests, n_parses;
	size_t n_large_parses; /* under way */
	struct hashmap known;
	uint64_t uses;
	struct loader_stats stats;

	struct opener openers[OPENERS_MAX];
	unsigned n_idle;
	pthread_t threads[PARSERS + 1];
	unsigned n_threads;
};

/* Except for the threads' own functions, all of these are called with the lock held. */

/* ---- loader.c ---- */

void loading_answer(struct loader *loader, struct job *job);
void loading_give_up(struct loader *loader, struct job *job, uint64_t *counter);
/* Drops a reference and the lock. */
void loading_leave(struct loader *loader);
int loading_start_thread(void *(*run)(void *), void *userdata, const char *name, pthread_t *ret);

/* ---- loading-open.c ---- */

void loading_queue_open(struct loader *loader, struct job *job);
int loading_start_opener(struct loader *loader);
void *loading_run_watchdog(void *userdata);

/* ---- loading-parse.c ---- */

/* Takes the descriptor if the file must be parsed. */
void loading_accept_file(struct loader *loader, struct job *job, struct located *file);
void *loading_run_parser(void *userdata);
