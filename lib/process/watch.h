/*
 * Most new processes run a familiar program: one whose files are all held. Nothing of them must be
 * looked at while they live, so their records can wait for a sample or the next round. BPF programs
 * tell which execs are otherwise. While such a process is new, the table is alert: each record is
 * wanted at once.
 */
#pragma once

#include "process/process.h"
#include "process/watch-note.h"

/* The loaded programs. */
struct process_watch {
	int fd; /* wakes for a note that is not of a familiar exec, and before notes are lost */
	volatile struct familiar_programs *familiar;
	/* Gives the table the notes that have come. */
	void (*deliver)(void *userdata, struct process_table *table);
	void *userdata;
};

/* Notes come before the round that has their time. */
void process_table_add_note(struct process_table *table, const struct watch_note *note);

/* After a round: all records up to that time have been applied. */
void process_table_retire_notes(struct process_table *table, uint64_t time);

bool process_table_is_alert(const struct process_table *table, uint64_t now);
