// Package shield tests counting, guards, the local cache and read copies on real servers, through both doors.
package shield
