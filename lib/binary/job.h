/* A request on its way through the loader. Private to this folder. */
#pragma once

#include <sys/queue.h>

#include "binary/loader.h"

struct job {
	TAILQ_ENTRY(job) link;
	struct loader_request request; /* its strings are in `strings` */
	uint64_t cookie;
	uint64_t deadline; /* for opening */
	unsigned route;    /* the next to try */
	bool is_awaited;   /* by loader_load() */
	bool is_answered;
	struct binary *answer;  /* unread from the start, so that answering cannot fail */
	struct located lasting; /* as in struct loader_answer */
	char strings[];
};

TAILQ_HEAD(jobs, job);

/* Copies the request, without " (deleted)" in its path. NULL if memory ran out. */
struct job *job_new(const struct loader_request *request);
void job_free(struct job *job);

/* The first job, or NULL. */
struct job *jobs_pop(struct jobs *jobs);
void jobs_free(struct jobs *jobs);
