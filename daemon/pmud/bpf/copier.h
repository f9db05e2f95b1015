/* Loads the BPF program that copies the live part of a user stack at each sample. */
#pragma once

#include "binary/bpf-programs.h"
#include "event/event.h"
#include "process/exclusion.h"
#include "process/watch.h"

struct copier;

/*
 * `stack_size` bounds one copy, up to STACK_COPY_MAX. `events` is how many stack-carrying events
 * it must serve: the cpu stream and the extra events. libbpf's warnings go to `log`, which may be
 * NULL. On failure, `err` says in one line why BPF cannot be used.
 */
int copier_new(uint32_t stack_size, size_t events, const struct exclusion *exclusion,
	       const struct notifier *log, struct copier **ret, struct error *err);

/* Free the event set first. */
void copier_free(struct copier *copier);
DEFINE_CLEANUP(struct copier, copier_free)

/* False if the kernel took only the program without that part. */
bool copier_reads_python(const struct copier *copier);

/* For event_options.copier. */
const struct event_copier *copier_descriptors(const struct copier *copier);

/*
 * Attaches the programs that watch execs, once. NULL where they cannot be had or cannot help.
 * Samples can fall in them, so they are added to `programs` as our own, unless that is NULL.
 */
const struct process_watch *copier_start_watch(struct copier *copier,
					       struct bpf_programs *programs);
