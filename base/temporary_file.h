#ifndef FERRY_BASE_TEMPORARY_FILE_H
#define FERRY_BASE_TEMPORARY_FILE_H

/* A descriptor of a new file with no name, in TMPDIR or else on a disk; or a libuv error code. */
int temporary_file_open(void);

#endif
