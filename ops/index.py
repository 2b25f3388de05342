"""The names that importing each module registers. Do not edit: `make generate` writes this file."""

BUILT_IN_OPS = {
    "flatlite.ops.builtin.activation": """
        HARD_SWISH LEAKY_RELU LOGISTIC PRELU RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 TANH
    """,
    "flatlite.ops.builtin.arithmetic": """
        ADD ADD_N MUL SUB
    """,
    "flatlite.ops.builtin.binary": """
        ATAN2 BITWISE_XOR DIV FLOOR_DIV FLOOR_MOD MAXIMUM MINIMUM POW RIGHT_SHIFT SQUARED_DIFFERENCE STABLEHLO_ADD
        STABLEHLO_AND STABLEHLO_MAXIMUM STABLEHLO_MINIMUM STABLEHLO_MULTIPLY STABLEHLO_SHIFT_LEFT
    """,
    "flatlite.ops.builtin.blocks": """
        BATCH_TO_SPACE_ND DEPTH_TO_SPACE SPACE_TO_BATCH_ND SPACE_TO_DEPTH
    """,
    "flatlite.ops.builtin.control_flow": """
        CALL_ONCE IF STABLEHLO_CASE STABLEHLO_COMPOSITE WHILE
    """,
    "flatlite.ops.builtin.conversion": """
        CAST DENSIFY DEQUANTIZE QUANTIZE
    """,
    "flatlite.ops.builtin.convolution": """
        CONV_2D DEPTHWISE_CONV_2D TRANSPOSE_CONV
    """,
    "flatlite.ops.builtin.convolution_3d": """
        CONV_3D CONV_3D_TRANSPOSE
    """,
    "flatlite.ops.builtin.features": """
        EMBEDDING_LOOKUP_SPARSE HASHTABLE_LOOKUP LSH_PROJECTION SKIP_GRAM
    """,
    "flatlite.ops.builtin.fourier": """
        RFFT2D
    """,
    "flatlite.ops.builtin.gathering": """
        EMBEDDING_LOOKUP GATHER GATHER_ND
    """,
    "flatlite.ops.builtin.indexed_windows": """
        STABLEHLO_GATHER STABLEHLO_SCATTER
    """,
    "flatlite.ops.builtin.joining": """
        CONCATENATION PACK
    """,
    "flatlite.ops.builtin.logic": """
        EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL LOGICAL_AND LOGICAL_NOT LOGICAL_OR NOT_EQUAL SELECT SELECT_V2
    """,
    "flatlite.ops.builtin.matmul": """
        BATCH_MATMUL FULLY_CONNECTED
    """,
    "flatlite.ops.builtin.normalization": """
        L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION LOG_SOFTMAX
    """,
    "flatlite.ops.builtin.padding": """
        MIRROR_PAD PAD PADV2
    """,
    "flatlite.ops.builtin.patterns": """
        BITCAST MATRIX_DIAG MATRIX_SET_DIAG ONE_HOT RANGE ZEROS_LIKE
    """,
    "flatlite.ops.builtin.pooling": """
        AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D
    """,
    "flatlite.ops.builtin.randomness": """
        MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM STABLEHLO_RNG_BIT_GENERATOR
    """,
    "flatlite.ops.builtin.recurrent.lstm": """
        BIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_LSTM
    """,
    "flatlite.ops.builtin.recurrent.lstm_step": """
        LSTM
    """,
    "flatlite.ops.builtin.recurrent.rnn": """
        BIDIRECTIONAL_SEQUENCE_RNN RNN UNIDIRECTIONAL_SEQUENCE_RNN
    """,
    "flatlite.ops.builtin.recurrent.svdf": """
        SVDF
    """,
    "flatlite.ops.builtin.reduction": """
        MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM
    """,
    "flatlite.ops.builtin.repeating": """
        BROADCAST_ARGS BROADCAST_TO FILL REVERSE_SEQUENCE REVERSE_V2 TILE
    """,
    "flatlite.ops.builtin.reshaping": """
        EXPAND_DIMS RANK RESHAPE SHAPE SQUEEZE TRANSPOSE
    """,
    "flatlite.ops.builtin.resize": """
        RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
    """,
    "flatlite.ops.builtin.resources": """
        ASSIGN_VARIABLE HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE READ_VARIABLE VAR_HANDLE
    """,
    "flatlite.ops.builtin.scanning": """
        ARG_MAX ARG_MIN CUMSUM
    """,
    "flatlite.ops.builtin.scattering": """
        SCATTER_ND SEGMENT_SUM SPARSE_TO_DENSE UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD
        UNSORTED_SEGMENT_SUM
    """,
    "flatlite.ops.builtin.searching": """
        TOPK_V2 UNIQUE WHERE
    """,
    "flatlite.ops.builtin.slicing": """
        DYNAMIC_UPDATE_SLICE SLICE SPLIT SPLIT_V STRIDED_SLICE UNPACK
    """,
    "flatlite.ops.builtin.softmax": """
        SOFTMAX
    """,
    "flatlite.ops.builtin.suppression": """
        NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5
    """,
    "flatlite.ops.builtin.unary": """
        ABS BUCKETIZE CEIL COMPLEX_ABS COS ELU EXP FAKE_QUANT FLOOR GELU IMAG LOG NEG REAL ROUND RSQRT SIGN SIN SQRT
        SQUARE
    """,
    "flatlite.ops.builtin.windows": """
        DILATE REDUCE_WINDOW STABLEHLO_PAD STABLEHLO_REDUCE_WINDOW
    """,
    "flatlite.ops.custom.audio_spectrogram": """
        AudioSpectrogram
    """,
    "flatlite.ops.custom.average_pool_2d_nchw": """
        AVERAGE_POOL_2D_NCHW
    """,
    "flatlite.ops.custom.convolution_2d_transpose_bias": """
        Convolution2DTransposeBias
    """,
    "flatlite.ops.custom.decay_l1": """
        DECAY_L1
    """,
    "flatlite.ops.custom.detection_post_process": """
        TFLite_Detection_PostProcess
    """,
    "flatlite.ops.custom.flatten_fully_connected": """
        FLATTEN_FULLY_CONNECTED
    """,
    "flatlite.ops.custom.landmarks_to_transform_matrix": """
        Landmarks2TransformMatrix
    """,
    "flatlite.ops.custom.max_pooling_with_argmax_2d": """
        MaxPoolingWithArgmax2D
    """,
    "flatlite.ops.custom.max_unpooling_2d": """
        MaxUnpooling2D
    """,
    "flatlite.ops.custom.mfcc": """
        Mfcc
    """,
    "flatlite.ops.custom.sparse_output_fully_connected": """
        SPARSE_OUTPUT_FULLY_CONNECTED
    """,
    "flatlite.ops.custom.spatial_softmax_2d": """
        SPATIAL_SOFTMAX_2D
    """,
    "flatlite.ops.custom.transform_landmarks": """
        TransformLandmarks
    """,
    "flatlite.ops.custom.transform_tensor": """
        TransformTensor TransformTensorBilinear
    """,
}

FOREIGN_OPS = {
    "flatlite.ops.flex.arithmetic.activations": """
        FlexElu FlexEluGrad FlexInvGrad FlexLeakyRelu FlexLeakyReluGrad FlexLogSoftmax FlexReciprocalGrad FlexRelu
        FlexRelu6 FlexRelu6Grad FlexReluGrad FlexRsqrtGrad FlexSelu FlexSeluGrad FlexSigmoidGrad FlexSoftmax
        FlexSoftplus FlexSoftplusGrad FlexSoftsign FlexSoftsignGrad FlexSqrtGrad FlexTanhGrad
    """,
    "flatlite.ops.flex.arithmetic.elementwise": """
        FlexAbs FlexAcos FlexAcosh FlexAdd FlexAddN FlexAddV2 FlexAngle FlexApproximateEqual FlexAsin FlexAsinh FlexAtan
        FlexAtan2 FlexAtanh FlexBitwiseAnd FlexBitwiseOr FlexBitwiseXor FlexCast FlexCeil FlexClipByValue FlexComplex
        FlexComplexAbs FlexConj FlexCos FlexCosh FlexDigamma FlexDiv FlexDivNoNan FlexEqual FlexErf FlexErfc FlexErfinv
        FlexExp FlexExpm1 FlexFloor FlexFloorDiv FlexFloorMod FlexGreater FlexGreaterEqual FlexImag FlexInv FlexInvert
        FlexIsFinite FlexIsInf FlexIsNan FlexLeftShift FlexLess FlexLessEqual FlexLgamma FlexLog FlexLog1p
        FlexLogicalAnd FlexLogicalNot FlexLogicalOr FlexMaximum FlexMinimum FlexMod FlexMul FlexMulNoNan FlexNdtri
        FlexNeg FlexNextAfter FlexNotEqual FlexPopulationCount FlexPow FlexReal FlexRealDiv FlexReciprocal
        FlexRightShift FlexRint FlexRound FlexRsqrt FlexSelect FlexSelectV2 FlexSigmoid FlexSign FlexSin FlexSinh
        FlexSqrt FlexSquare FlexSquaredDifference FlexSub FlexTan FlexTanh FlexTruncateDiv FlexTruncateMod FlexXdivy
        FlexXlog1py FlexXlogy
    """,
    "flatlite.ops.flex.arithmetic.fourier": """
        FlexFFT FlexFFT2D FlexFFT3D FlexIFFT FlexIFFT2D FlexIFFT3D FlexIRFFT FlexIRFFT2D FlexIRFFT3D FlexRFFT FlexRFFT2D
        FlexRFFT3D
    """,
    "flatlite.ops.flex.arithmetic.linear_algebra": """
        FlexCholesky FlexCross FlexLogMatrixDeterminant FlexMatrixDeterminant FlexMatrixInverse FlexMatrixSolve
        FlexMatrixSolveLs FlexMatrixTriangularSolve FlexQr FlexSelfAdjointEigV2 FlexSvd
    """,
    "flatlite.ops.flex.arithmetic.products": """
        FlexBatchMatMul FlexBatchMatMulV2 FlexBatchMatMulV3 FlexEinsum FlexMatMul FlexMatrixBandPart
    """,
    "flatlite.ops.flex.arithmetic.randomness": """
        FlexMultinomial FlexRandomGamma FlexRandomPoisson FlexRandomPoissonV2 FlexRandomShuffle FlexRandomStandardNormal
        FlexRandomUniform FlexRandomUniformInt FlexStatelessMultinomial FlexStatelessRandomGammaV2
        FlexStatelessRandomGammaV3 FlexStatelessRandomGetAlg FlexStatelessRandomGetKeyCounter
        FlexStatelessRandomGetKeyCounterAlg FlexStatelessRandomNormal FlexStatelessRandomNormalV2
        FlexStatelessRandomPoisson FlexStatelessRandomUniform FlexStatelessRandomUniformFullInt
        FlexStatelessRandomUniformFullIntV2 FlexStatelessRandomUniformInt FlexStatelessRandomUniformIntV2
        FlexStatelessRandomUniformV2 FlexStatelessShuffle FlexStatelessTruncatedNormal FlexStatelessTruncatedNormalV2
        FlexTruncatedNormal
    """,
    "flatlite.ops.flex.arrays.diagonals": """
        FlexDiag FlexDiagPart FlexMatrixDiag FlexMatrixDiagPart FlexMatrixDiagPartV2 FlexMatrixDiagPartV3
        FlexMatrixDiagV2 FlexMatrixDiagV3 FlexMatrixSetDiag FlexMatrixSetDiagV2 FlexMatrixSetDiagV3
    """,
    "flatlite.ops.flex.arrays.movement": """
        FlexAssert FlexBatchToSpaceND FlexCheckNumerics FlexCheckNumericsV2 FlexConcat FlexConcatOffset FlexConcatV2
        FlexConjugateTranspose FlexDebugGradientIdentity FlexDeepCopy FlexDepthToSpace FlexEmpty FlexEnsureShape
        FlexGatherV2 FlexGuaranteeConst FlexIdentity FlexIdentityN FlexLinSpace FlexNoOp FlexOneHot FlexOnesLike FlexPad
        FlexPlaceholderWithDefault FlexPreventGradient FlexPrint FlexPrintV2 FlexRange FlexReshape FlexReverse FlexRoll
        FlexShapeN FlexSize FlexSnapshot FlexSpaceToBatchND FlexSpaceToDepth FlexSplit FlexStopGradient FlexStridedSlice
        FlexTensorStridedSliceUpdate FlexZerosLike
    """,
    "flatlite.ops.flex.arrays.ragged": """
        FlexRaggedBincount FlexRaggedGather FlexRaggedRange FlexRaggedTensorFromVariant FlexRaggedTensorToSparse
        FlexRaggedTensorToTensor FlexRaggedTensorToVariant
    """,
    "flatlite.ops.flex.arrays.reductions": """
        FlexAll FlexAny FlexArgMax FlexArgMin FlexCumprod FlexCumulativeLogsumexp FlexEuclideanNorm FlexMax FlexMean
        FlexMin FlexProd FlexSum
    """,
    "flatlite.ops.flex.arrays.scattering": """
        FlexBincount FlexDenseBincount FlexDynamicPartition FlexDynamicStitch FlexHistogramFixedWidth FlexInplaceAdd
        FlexInplaceSub FlexInplaceUpdate FlexInvertPermutation FlexParallelDynamicStitch FlexSegmentMax FlexSegmentMaxV2
        FlexSegmentMean FlexSegmentMin FlexSegmentMinV2 FlexSegmentProd FlexSegmentProdV2 FlexSegmentSum
        FlexSegmentSumV2 FlexTensorScatterAdd FlexTensorScatterMax FlexTensorScatterMin FlexTensorScatterSub
        FlexTensorScatterUpdate
    """,
    "flatlite.ops.flex.arrays.searching": """
        FlexInTopK FlexInTopKV2 FlexListDiff FlexLowerBound FlexNthElement FlexTopK FlexUniqueV2 FlexUniqueWithCounts
        FlexUniqueWithCountsV2 FlexUnravelIndex FlexUpperBound
    """,
    "flatlite.ops.flex.arrays.sparse": """
        FlexSparseAdd FlexSparseBincount FlexSparseFillEmptyRows FlexSparseReduceSum FlexSparseReorder FlexSparseReshape
        FlexSparseSegmentMean FlexSparseSegmentMeanWithNumSegments FlexSparseSegmentSqrtN
        FlexSparseSegmentSqrtNWithNumSegments FlexSparseSegmentSum FlexSparseSegmentSumWithNumSegments FlexSparseSlice
        FlexSparseTensorDenseAdd FlexSparseTensorDenseMatMul FlexSparseToDense
    """,
    "flatlite.ops.flex.media.audio": """
        FlexAudioSpectrogram FlexDecodeWav FlexEncodeWav FlexMfcc
    """,
    "flatlite.ops.flex.media.colour": """
        FlexAdjustContrastv2 FlexAdjustHue FlexAdjustSaturation FlexHSVToRGB FlexRGBToHSV
    """,
    "flatlite.ops.flex.media.pictures": """
        FlexDecodeAndCropJpeg FlexDecodeBmp FlexDecodeGif FlexDecodeImage FlexDecodeJpeg FlexDecodePng FlexEncodeJpeg
        FlexEncodeJpegVariableQuality FlexEncodePng
    """,
    "flatlite.ops.flex.media.resampling": """
        FlexResizeArea FlexResizeBicubic FlexResizeBilinear FlexResizeNearestNeighbor FlexScaleAndTranslate
    """,
    "flatlite.ops.flex.media.suppression": """
        FlexCombinedNonMaxSuppression FlexNonMaxSuppression FlexNonMaxSuppressionV2 FlexNonMaxSuppressionV3
        FlexNonMaxSuppressionV4 FlexNonMaxSuppressionV5 FlexNonMaxSuppressionWithOverlaps
    """,
    "flatlite.ops.flex.media.warping": """
        FlexCropAndResize FlexImageProjectiveTransformV2 FlexImageProjectiveTransformV3
    """,
    "flatlite.ops.flex.networks.convolutions": """
        FlexConv2D FlexConv2DBackpropFilter FlexConv2DBackpropInput FlexConv3D FlexConv3DBackpropFilterV2
        FlexConv3DBackpropInputV2 FlexDepthwiseConv2dNative FlexDepthwiseConv2dNativeBackpropFilter
        FlexDepthwiseConv2dNativeBackpropInput
    """,
    "flatlite.ops.flex.networks.ctc": """
        FlexCTCBeamSearchDecoder FlexCTCGreedyDecoder
    """,
    "flatlite.ops.flex.networks.fake_quantization": """
        FlexFakeQuantWithMinMaxArgs FlexFakeQuantWithMinMaxArgsGradient FlexFakeQuantWithMinMaxVars
        FlexFakeQuantWithMinMaxVarsGradient FlexFakeQuantWithMinMaxVarsPerChannel
        FlexFakeQuantWithMinMaxVarsPerChannelGradient
    """,
    "flatlite.ops.flex.networks.gradients": """
        FlexBroadcastGradientArgs FlexMirrorPadGrad FlexResizeBilinearGrad FlexResizeNearestNeighborGrad
        FlexStridedSliceGrad
    """,
    "flatlite.ops.flex.networks.losses": """
        FlexL2Loss FlexSoftmaxCrossEntropyWithLogits FlexSparseSoftmaxCrossEntropyWithLogits
    """,
    "flatlite.ops.flex.networks.normalization": """
        FlexBiasAdd FlexBiasAddGrad FlexBiasAddV1 FlexFusedBatchNorm FlexFusedBatchNormGrad FlexFusedBatchNormGradV2
        FlexFusedBatchNormGradV3 FlexFusedBatchNormV2 FlexFusedBatchNormV3 FlexLRN FlexLRNGrad
    """,
    "flatlite.ops.flex.networks.optimizers": """
        FlexResourceApplyAdaMax FlexResourceApplyAdadelta FlexResourceApplyAdagrad FlexResourceApplyAdagradV2
        FlexResourceApplyAdam FlexResourceApplyAdamWithAmsgrad FlexResourceApplyCenteredRMSProp FlexResourceApplyFtrl
        FlexResourceApplyFtrlV2 FlexResourceApplyGradientDescent FlexResourceApplyKerasMomentum
        FlexResourceApplyMomentum FlexResourceApplyRMSProp FlexResourceSparseApplyAdadelta
        FlexResourceSparseApplyAdagrad FlexResourceSparseApplyAdagradV2 FlexResourceSparseApplyCenteredRMSProp
        FlexResourceSparseApplyFtrl FlexResourceSparseApplyFtrlV2 FlexResourceSparseApplyKerasMomentum
        FlexResourceSparseApplyMomentum FlexResourceSparseApplyRMSProp
    """,
    "flatlite.ops.flex.networks.pools": """
        FlexAvgPool FlexAvgPool3D FlexAvgPool3DGrad FlexAvgPoolGrad FlexDilation2D FlexDilation2DBackpropFilter
        FlexDilation2DBackpropInput FlexExtractImagePatches FlexExtractVolumePatches FlexMaxPool FlexMaxPool3D
        FlexMaxPool3DGrad FlexMaxPoolGrad FlexMaxPoolGradGrad FlexMaxPoolGradGradV2 FlexMaxPoolGradV2
        FlexMaxPoolGradWithArgmax FlexMaxPoolV2 FlexMaxPoolWithArgmax
    """,
    "flatlite.ops.flex.renamed": """
        FlexBitcast FlexBroadcastArgs FlexBroadcastTo FlexBucketize FlexCumsum FlexExpandDims FlexFill FlexGather
        FlexGatherNd FlexMirrorPad FlexPack FlexPadV2 FlexRank FlexReverseSequence FlexReverseV2 FlexScatterNd FlexShape
        FlexSlice FlexSplitV FlexSqueeze FlexTile FlexTopKV2 FlexTranspose FlexUnique FlexUnpack FlexUnsortedSegmentMax
        FlexUnsortedSegmentMin FlexUnsortedSegmentProd FlexUnsortedSegmentSum FlexWhere
    """,
    "flatlite.ops.flex.state.checkpoints": """
        FlexRestore FlexRestoreSlice FlexSave FlexSaveSlices
    """,
    "flatlite.ops.flex.state.files": """
        FlexImmutableConst FlexInitializeTableFromTextFileV2 FlexMatchingFiles FlexMergeV2Checkpoints FlexReadFile
        FlexRestoreV2 FlexSaveV2 FlexShardedFilename FlexWriteFile
    """,
    "flatlite.ops.flex.state.list_ops": """
        FlexEmptyTensorList FlexTensorListConcat FlexTensorListConcatLists FlexTensorListConcatV2
        FlexTensorListElementShape FlexTensorListFromTensor FlexTensorListGather FlexTensorListGetItem
        FlexTensorListLength FlexTensorListPopBack FlexTensorListPushBack FlexTensorListPushBackBatch
        FlexTensorListReserve FlexTensorListResize FlexTensorListScatter FlexTensorListScatterIntoExistingList
        FlexTensorListScatterV2 FlexTensorListSetItem FlexTensorListSplit FlexTensorListStack
    """,
    "flatlite.ops.flex.state.optionals": """
        FlexOptionalFromValue FlexOptionalGetValue FlexOptionalHasValue FlexOptionalNone
    """,
    "flatlite.ops.flex.state.tables": """
        FlexHashTableV2 FlexInitializeTableV2 FlexLookupTableExportV2 FlexLookupTableFindV2 FlexLookupTableImportV2
        FlexLookupTableInsertV2 FlexLookupTableRemoveV2 FlexLookupTableSizeV2 FlexMutableDenseHashTableV2
        FlexMutableHashTableOfTensorsV2 FlexMutableHashTableV2
    """,
    "flatlite.ops.flex.state.tensor_arrays": """
        FlexTensorArrayCloseV3 FlexTensorArrayConcatV3 FlexTensorArrayGatherV3 FlexTensorArrayGradV3
        FlexTensorArrayGradWithShape FlexTensorArrayReadV3 FlexTensorArrayScatterV3 FlexTensorArraySizeV3
        FlexTensorArraySplitV3 FlexTensorArrayV3 FlexTensorArrayWriteV3
    """,
    "flatlite.ops.flex.state.variables": """
        FlexAssignAddVariableOp FlexAssignSubVariableOp FlexAssignVariableOp FlexReadVariableOp FlexResourceGather
        FlexResourceGatherNd FlexResourceScatterAdd FlexResourceScatterDiv FlexResourceScatterMax FlexResourceScatterMin
        FlexResourceScatterMul FlexResourceScatterNdAdd FlexResourceScatterNdMax FlexResourceScatterNdMin
        FlexResourceScatterNdSub FlexResourceScatterNdUpdate FlexResourceScatterSub FlexResourceScatterUpdate
        FlexResourceStridedSliceAssign FlexVarHandleOp FlexVariableShape
    """,
    "flatlite.ops.flex.text.examples": """
        FlexParseExampleV2
    """,
    "flatlite.ops.flex.text.fast_sentencepiece": """
        FlexTFSentencepieceDetokenizeOp FlexTFSentencepieceTokenizeOp FlexTFText>FastSentencepieceDetokenize
        FlexTFText>FastSentencepieceTokenize
    """,
    "flatlite.ops.flex.text.formatting": """
        FlexStringFormat
    """,
    "flatlite.ops.flex.text.hashing": """
        FlexFingerprint FlexSparseCross FlexSparseCrossV2 FlexStringToHashBucket FlexStringToHashBucketFast
        FlexStringToHashBucketStrong
    """,
    "flatlite.ops.flex.text.ngrams": """
        FlexTFText>NgramsStringJoin tftext:Ngrams
    """,
    "flatlite.ops.flex.text.regex": """
        FlexRegexFullMatch FlexRegexReplace FlexStaticRegexFullMatch FlexStaticRegexReplace
    """,
    "flatlite.ops.flex.text.sentencepiece": """
        FlexSentencepieceDetokenizeOp FlexSentencepieceIdToStringOp FlexSentencepieceOp FlexSentencepieceStringToIdOp
        FlexSentencepieceTokenizeOp FlexSentencepieceTokenizeWithOffsetsOp FlexSentencepieceVocabSizeOp
    """,
    "flatlite.ops.flex.text.string_numbers": """
        FlexAsString FlexDecodePaddedRaw FlexDecodeRaw FlexStringToNumber
    """,
    "flatlite.ops.flex.text.strings": """
        FlexDecodeBase64 FlexEncodeBase64 FlexReduceJoin FlexStringJoin FlexStringLength FlexStringLower FlexStringStrip
        FlexStringUpper FlexSubstr FlexUnsortedSegmentJoin
    """,
    "flatlite.ops.flex.text.tokens": """
        FlexStringNGrams FlexStringSplit FlexStringSplitV2
    """,
    "flatlite.ops.flex.text.unicode": """
        FlexUnicodeDecode FlexUnicodeDecodeWithOffsets FlexUnicodeEncode FlexUnicodeTranscode
    """,
    "flatlite.ops.flex.text.whitespace": """
        FlexTFText>WhitespaceTokenizeWithOffsetsV2 FlexWhitespaceTokenizeWithOffsets tftext:WhitespaceTokenizer
    """,
    "flatlite.ops.micro.circular_buffer": """
        CIRCULAR_BUFFER
    """,
    "flatlite.ops.micro.filter_bank": """
        SignalFilterBank SignalFilterBankLog SignalFilterBankSpectralSubtraction SignalFilterBankSquareRoot SignalPCAN
    """,
    "flatlite.ops.micro.fourier": """
        SignalEnergy SignalFftAutoScale SignalIrfft SignalRfft SignalWindow
    """,
    "flatlite.ops.micro.frames": """
        SignalDelay SignalFramer SignalOverlapAdd SignalStacker
    """,
}
