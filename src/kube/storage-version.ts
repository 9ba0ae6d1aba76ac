import type { V1ObjectMeta } from '@kubernetes/client-node';

export const STORAGE_VERSIONS_PATH = '/apis/internal.apiserver.k8s.io/v1alpha1/storageversions';

/** One apiserver's entry. Versions are `group/version`, or the bare version in the core group. */
export interface StorageVersionEntry {
  readonly apiServerID: string;
  readonly encodingVersion: string;
  readonly decodableVersions?: readonly string[];
  readonly servedVersions?: readonly string[];
}

export interface StorageVersionCondition {
  readonly type: string;
  readonly status: string;
  readonly reason: string;
  readonly message: string;
  readonly observedGeneration?: number;
  readonly lastTransitionTime?: string;
}

export interface StorageVersion {
  readonly metadata: V1ObjectMeta;
  readonly status?: {
    readonly storageVersions?: readonly StorageVersionEntry[];
    readonly commonEncodingVersion?: string;
    readonly conditions?: readonly StorageVersionCondition[];
  };
}

export function belongsToCrd({ metadata }: StorageVersion): boolean {
  return metadata.ownerReferences?.some(({ kind }) => kind === 'CustomResourceDefinition') ?? false;
}
