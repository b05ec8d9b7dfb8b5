/* The boundary between the C++ shim and the Rust plugin.
 *
 * Strings end in NUL and are borrowed for the length of the call; a null pointer is
 * ignored. No function here throws, unwinds or waits.
 */
#ifndef CCSYNC_H
#define CCSYNC_H

#ifdef __cplusplus
extern "C" {
#endif

/* What the plugin needs from the schedd. */
typedef struct ccsync_host {
    /* A configuration value from malloc, which the caller frees, or null if it is not set. */
    char *(*param)(const char *name);
    /* Writes one line to the schedd's log. */
    void (*log)(const char *line);
} ccsync_host;

void ccsync_early_initialize(const ccsync_host *host);
void ccsync_initialize(void);
void ccsync_shutdown(void);
void ccsync_new_ad(const char *key);
void ccsync_destroy_ad(const char *key);
void ccsync_set_attribute(const char *key, const char *name, const char *value);
void ccsync_delete_attribute(const char *key, const char *name);
void ccsync_begin_transaction(void);
void ccsync_end_transaction(void);

#ifdef __cplusplus
}
#endif

#endif
