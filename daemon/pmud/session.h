/* One run of sampling into one store, on the caller's event loop. */
#pragma once

#include <systemd/sd-event.h>

#include "collect/sampler.h"
#include "config/config.h"
#include "store/store.h"

struct session;

/* All that it points to must outlive the session. */
struct session_options {
	const struct config *config;
	pid_t pid; /* 0 for the whole machine, else a command that has yet to exec */
	const char *label;
	const struct event_copier *copier;
	const struct process_watch *watch; /* or NULL */
	const char *no_bpf_reason;         /* if there is no copier */
	const struct exclusion *exclusion; /* the copier's, or NULL */
	struct bpf_programs *programs;     /* as in struct collector_options */
	const struct event_kernel *kernel; /* NULL for the real one */
	const struct notifier *notifier;   /* is called from two threads */
};

/*
 * Opens the events, then the store, and starts sampling: a failure of the first leaves no store
 * behind. The caller has blocked the signals that it handles, since threads start here. Should
 * the events be lost for good, the loop exits with a failure, which session_finish() describes.
 */
int session_start(const struct session_options *options, sd_event *loop, struct session **ret,
		  struct error *err);

/* Closes the open window ahead of its time. */
void session_flush(struct session *session);

const struct event_set *session_events(const struct session *session);

/* Commits the open window and frees the session. Fails if that window was not stored. */
int session_finish(struct session *session, struct error *err);
