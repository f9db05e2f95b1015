/* The HTTP server of `pmuctl web`. */
#pragma once

#include <semaphore.h>

#include "../verb.h"
#include "address.h"

#define TOKEN_BYTES 16

/* Set the first three, and zero the rest. */
struct server {
	const struct invocation *call; /* whose stores it serves */
	const char *symfs;             /* or NULL */
	struct listener listener;      /* its socket is taken over */

	char token[2 * TOKEN_BYTES + 1];
	sem_t idle_workers;
	struct MHD_Daemon *daemon;
};

/* Serves in threads of its own, which inherit the signal mask. */
int server_start(struct server *server, struct error *err);
void server_deinit(struct server *server);
